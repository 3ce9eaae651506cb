"""Real traffic fits the published JSON Schemas."""

import json
from pathlib import Path

import pytest
from execgate import Edit, Error, Rights
from execgate._connection import BlockingConnection
from jsonschema import Draft202012Validator

SCHEMAS = Path(__file__).resolve().parents[2] / "docs/schemas"


def validator(name):
    schema = json.loads((SCHEMAS / f"{name}.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def name_of(message):
    return message if isinstance(message, str) else next(iter(message))


@pytest.fixture
def traffic(monkeypatch):
    """Each message in order, with whether the client sent it."""
    messages, send, read = [], BlockingConnection.send, BlockingConnection.read

    async def tapped_send(self, data):
        if data[:1] == b"m":
            messages.append((True, json.loads(data[5:])))
        await send(self, data)

    async def tapped_read(self):
        kind, body = await read(self)
        if kind == ord("m"):
            messages.append((False, json.loads(body)))
        return kind, body

    monkeypatch.setattr(BlockingConnection, "send", tapped_send)
    monkeypatch.setattr(BlockingConnection, "read", tapped_read)
    return messages


def make_every_call(world):
    world.policy('mode = "auto"\nprofile = "wide"\n[profiles.wide]\nextends = "default"\nenv = ["APP"]\n')
    client = world.client(token=world.pair("sdk", "--budget", "500/1h"), env={**world.env, "APP": "a"})
    client.run(["cat", "-", b"\xff"], stdin="in")
    client.run("cd /usr; touch x", report_cwd=True)
    client.python("1", namespace="n").check()
    client.write_file("f", b"a\xff")
    client.patch_file("f", [Edit("a", "b")])
    client.read_file("f", lines=1)
    client.list_folder()
    client.check("git push --force")
    late = client.run("ls", rights=Rights(read=[world.outside]), wait=0)
    world.output("approve", late.id)
    client.attach(late.id).check()
    client.stream("sleep 300").close()
    job = client.run("sleep 300", background=True)
    client.jobs()
    client.job_logs(job.id)
    client.kill_job(job.id)
    with pytest.raises(Error):
        client.job_logs("nonesuch")


def test_every_message_fits_its_schema(world, traffic):
    make_every_call(world)
    opening, inputs, events = map(validator, ("opening", "input", "event"))
    hello, check, job = map(validator, ("reply-hello", "reply-check", "reply-job"))
    replies = {"hello": hello, "check": check, "jobs": job, "job_kill": job}
    seen, call = set(), None
    for is_sent, message in traffic:
        if is_sent and name_of(message) == "protocol":
            opening.validate(message)
            seen.add(call := name_of(message["call"]))
            continue
        (inputs if is_sent else events).validate(message)
        seen.add(name_of(message))
        if name_of(message) == "reply" and call in replies:
            for reply in message["reply"] if call == "jobs" else [message["reply"]]:
                replies[call].validate(reply)

    assert seen == {
        *("hello", "run", "check", "attach", "jobs", "job_logs", "job_kill"),
        *("env", "stdin_end", "cancel"),
        *("need_env", "waiting", "started", "more_stdin", "done", "reply", "error"),
    }
    assert not opening.is_valid({"protocol": 1, "call": {"run": {"request": {}}}})
    assert not events.is_valid({"done": {"status": "fine"}})
