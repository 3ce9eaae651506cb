"""The blocking client, against the real supervisor."""

import json
import os
import random
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import execgate
import pytest
from execgate import Edit, Rights

HOLD = "echo ready; exec flock held sleep 300"


def is_held(world):
    return subprocess.run(["flock", "-n", world.workspace / "held", "true"]).returncode != 0


def test_a_script_and_a_program_run_in_the_jail(world, client):
    result = client.run("echo out; echo err >&2; touch made; exit 3")
    assert (result.status, result.exit_code, result.ok) == ("exited", 3, False)
    assert (result.stdout, result.stderr, result.class_) == ("out\n", "err\n", "act")
    assert "seccomp" in result.enforced
    assert (world.workspace / "made").exists()
    with pytest.raises(execgate.RequestError, match="err"):
        result.check()
    words = ["$HOME", 'é "\\\n', b"\xff", os.fsdecode(b"\xfe"), Path("a b")]
    assert client.run(["printf", "%s|", *words]).stdout_bytes == b'$HOME|\xc3\xa9 "\\\n|\xff|\xfe|a b|'
    assert client.run("echo 1; echo 2 >&2; echo 3", merge=True).stdout == "1\n2\n3\n"


def test_the_working_directory_stays_in_the_workspace(world, client):
    (world.workspace / "a/b").mkdir(parents=True)
    result = client.run("pwd; cd b", cwd="a", report_cwd=True)
    assert (result.stdout, result.final_cwd) == (f"{world.workspace}/a\n", f"{world.workspace}/a/b")
    with pytest.raises(execgate.Error, match="workspace"):
        client.run("pwd", cwd="..").check()


def test_stdin_arrives_whole_and_never_reaches_the_next_call(world, client):
    data = random.Random(1).randbytes(1_500_000)
    (world.outside / "data").write_bytes(data)
    with (world.outside / "data").open("rb") as file:
        for stdin in (data, [data[:7], b"", data[7:]], file):
            assert client.run(["cat"], stdin=stdin, binary=True).stdout_bytes == data
    for stdin, seen in (("é", "é"), (b"", ""), (None, "")):
        assert client.run(["cat"], stdin=stdin).stdout == seen
    for _ in range(20):
        assert client.run(["true"], stdin=data).ok
        assert client.run("echo next").stdout == "next\n"


def test_long_output_keeps_its_ends_in_bounded_memory(client):
    tracemalloc.start()
    result = client.run("echo first; head -c 100000000 /dev/zero; echo last", binary=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.stdout_dropped == 100_000_011 - (4 << 20)
    head, tail = result.stdout_bytes.split(b"\n[%d bytes dropped]\n" % result.stdout_dropped)
    assert (head.rstrip(b"\0"), tail.lstrip(b"\0"), len(head + tail)) == (b"first\n", b"last\n", 4 << 20)
    assert peak < 32 << 20


def test_a_timeout_ends_the_command(client):
    assert client.run("sleep 300", timeout=0.2).status == "timed_out"


def test_python_is_fresh_or_keeps_its_variables(client):
    assert client.python("x = 6\nx * 7").stdout == "42\n"
    assert "NameError" in client.python("x").stderr
    client.python("x = 1", namespace="n").check()
    assert "ZeroDivisionError" in client.python("x += 1\n1 / 0", namespace="n").stderr
    assert client.python("x", namespace="n").stdout == "2\n"
    with client.stream_python("print(input())", stdin="hi\n") as stream:
        assert b"".join(event.data for event in stream) == b"hi\n"


def test_output_flows_before_the_end(world, client):
    with client.stream("echo one; until [ -e go ]; do sleep 0.02; done; echo two >&2") as stream:
        assert next(stream) == execgate.Output("stdout", b"one\n")
        (world.workspace / "go").touch()
        assert list(stream) == [execgate.Output("stderr", b"two\n")]
    assert (stream.result().ok, stream.result().stdout) == (True, "one\n")


def test_closing_cancelling_or_dropping_a_stream_ends_its_command(world, client):
    with client.stream(HOLD) as stream:
        world.wait_until(lambda: is_held(world))
    assert stream.result().status == "cancelled"
    assert not is_held(world)

    stream = client.stream(HOLD)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(stream.result)
        world.wait_until(lambda: is_held(world))
        stream.cancel()
        assert result.result().status == "cancelled"
    assert not is_held(world)

    stream = client.stream(HOLD)
    world.wait_until(lambda: is_held(world))
    del stream
    world.wait_until(lambda: not is_held(world))


def test_the_operator_approves_denies_or_is_late(world, caplog):
    client = world.client()
    with world.operator("approve", "deny") as cards:
        assert client.run("touch yes").decided_by == "operator"
        denied = client.run("touch no")
    assert (denied.status, denied.reason, denied.exit_code) == ("denied", "not today", None)
    assert [(card["command"], card["client"]) for card in cards] == [
        ("touch yes", "python"),
        ("touch no", "python"),
    ]
    assert f"execgate approve {denied.id}" in caplog.text

    late = client.run("echo once >> late", wait=0)
    assert late.status == "needs_approval"
    world.output("approve", late.id)
    assert client.attach(late.id).ok

    with client.stream("touch withdrawn") as stream:
        assert next(stream).card["command"] == "touch withdrawn"
    assert (stream.result().status, world.pending()) == ("cancelled", [])
    assert {path.name: path.read_text() for path in world.workspace.iterdir()} == {
        "yes": "",
        "late": "once\n",
    }


def test_a_right_is_asked_for_by_its_real_path(world):
    client = world.client()
    (world.outside / "note").write_text("canary")
    (world.workspace / "link").symlink_to(world.outside)
    with pytest.raises(execgate.RequestError):
        client.read_file(world.outside / "note", wait=0)
    for card in world.pending():
        world.output("deny", card["id"])
    with world.operator("approve") as cards:
        assert client.read_file(world.outside / "note", rights=Rights(read=["link"])) == b"canary"
    assert cards[0]["rights"]["read"] == [str(world.outside)]


def test_check_runs_nothing(world, client):
    assert (client.check("ls").class_, client.check(["touch", "f"]).decision) == ("read", "runs")
    checked = client.check("git push --force")
    assert (checked.class_, checked.decision) == ("danger", "asks")
    assert checked.findings[0].label in checked.labels
    assert client.check("print(1)", python=True).class_ == "act"
    assert list(world.workspace.iterdir()) == []


def test_a_job_is_listed_read_and_killed(world, client):
    job = client.run(HOLD, background=True)
    assert (job.status, job.ok) == ("running", True)
    assert [(one.id, one.command) for one in client.jobs()] == [(job.id, HOLD)]
    world.wait_until(lambda: client.job_logs(job.id) == "ready\n" and is_held(world))
    client.kill_job(job.id)
    assert (client.jobs(), client.jobs(all=True)[0].status, is_held(world)) == ([], "cancelled", False)
    with pytest.raises(execgate.Error, match="nonesuch"):
        client.job_logs("nonesuch")


def test_files_are_exact_or_an_error(world, client):
    client.write_file("d/f", b"a\n\xff\nc\n")
    client.patch_file("d/f", [Edit("a", "é"), Edit("\n", "\n\n", all=True)])
    assert client.read_file("d/f") == (world.workspace / "d/f").read_bytes() == b"\xc3\xa9\n\n\xff\n\nc\n\n"
    assert client.read_file("f", cwd="d", skip=2, lines=1) == b"\xff\n"
    assert (client.list_folder(), client.list_folder("d")) == (["d/"], ["f"])
    with pytest.raises(execgate.RequestError, match="not in the file"):
        client.patch_file("d/f", [Edit("absent", "")])

    data = random.Random(2).randbytes(6 << 20)
    (world.workspace / "big").write_bytes(data)
    assert client.read_file("big", max_bytes=len(data)) == data
    with pytest.raises(execgate.Error, match="over the limit"):
        client.read_file("big", max_bytes=len(data) - 1)
    with pytest.raises(execgate.Error, match="over the limit"):
        client.write_file("big", data)
    assert (world.workspace / "big").read_bytes() == data


def test_a_profile_gets_the_variables_that_it_names(world):
    world.policy('mode = "auto"\n[profiles.wide]\nextends = "default"\nenv = ["APP_*"]\n')
    env = {**world.env, "APP_A": "a", "LC_TIME": "C", "OTHER": "o"}
    script = 'echo "$APP_A,$LC_TIME,$OTHER"'
    assert world.client(env=env).run(script).stdout == ",C,\n"
    world.policy('mode = "auto"\nprofile = "wide"\n[profiles.wide]\nextends = "default"\nenv = ["APP_*"]\n')
    client = world.client(env=env)
    assert [client.run(script).stdout for _ in range(2)] == ["a,C,\n"] * 2


def test_a_token_names_the_client_and_a_bad_one_fails_closed(world):
    token = world.pair("bot")
    client = world.client(env={**world.env, "EXECGATE_TOKEN": token})
    assert client.run("touch f", wait=0).status == "needs_approval"
    assert world.first_card()["client"] == "bot"
    assert client.run("ls").ok
    world.output("clients", "revoke", "bot")
    for refused in (client, world.client(token=token + "x"), world.client(token="")):
        with pytest.raises(execgate.Error, match="token"):
            refused.run("ls").check()


def test_bad_arguments_are_named(world, client):
    for options, fault, words in (
        ({"yes": True}, TypeError, "no option 'yes'"),
        ({"mode": "auto"}, TypeError, "no option 'mode'"),
        ({"timeout": 0}, ValueError, "None for no limit"),
        ({"timeout": float("nan")}, ValueError, "timeout"),
        ({"wait": -1}, ValueError, "wait"),
        ({"rights": Rights(read="/etc")}, TypeError, "takes a list"),
    ):
        with pytest.raises(fault, match=words):
            client.run("touch f", **options)
    assert list(world.workspace.iterdir()) == []
    with pytest.raises(execgate.Error, match="not a folder"):
        execgate.Client(world.workspace / "absent")


def test_an_execgate_in_the_workspace_is_not_run(world):
    planted = world.workspace / "bin/execgate"
    planted.parent.mkdir()
    planted.write_text(f"#!/bin/sh\n: > {world.outside}/ran\n")
    planted.chmod(0o755)
    (world.outside / "bin").mkdir()
    (world.outside / "bin/execgate").symlink_to(world.binary)
    with pytest.raises(execgate.Error, match="outside the workspace"):
        world.client(binary=None, env={**world.env, "PATH": str(planted.parent)})
    env = {**world.env, "PATH": f"{planted.parent}:{world.outside}/bin:{world.env['PATH']}"}
    assert world.client(binary=None, env=env).run("ls").ok
    assert not (world.outside / "ran").exists()


def test_a_socket_path_may_be_long(world):
    world.env["EXECGATE_HOME"] += "-" + "long" * 40
    assert world.client().run("echo hi").stdout == "hi\n"


def test_a_stopped_supervisor_is_replaced_but_a_lost_request_is_not_repeated(world, client):
    assert client.run("ls").ok
    world.output("stop")
    with client.stream(f"echo once >> count; {HOLD}") as stream:
        next(stream)
        os.kill(json.loads(world.output("status", "--json"))["pid"], signal.SIGKILL)
        lost = stream.result()
    assert (lost.status, lost.stdout, bool(lost.id)) == ("unknown", "ready\n", True)
    assert client.run("cat count").stdout == "once\n"


def test_threads_get_their_own_answers(client):
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda n: client.run(["echo", str(n)]).stdout, range(200))
        assert list(outputs) == [f"{n}\n" for n in range(200)]


FORKING = """
import os, sys, execgate
client = execgate.Client(".", binary=sys.argv[1])
client.run("ls").check()
child = os.fork()
for n in range(50):
    assert client.run(["echo", f"{child} {n}"]).stdout == f"{child} {n}\\n"
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 0)
"""


def test_a_forked_child_gets_its_own_answers(world):
    env = {**world.env, "PYTHONPATH": str(Path(execgate.__file__).parents[1])}
    command = [sys.executable, "-c", FORKING, world.binary]
    subprocess.run(command, cwd=world.workspace, env=env, check=True, timeout=120)
