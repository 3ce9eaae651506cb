"""`execgate mcp`, driven by the official client."""

import base64
import json
import shutil
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters

pytestmark = pytest.mark.anyio

AWAIT_RELEASE = "until [ -e released ]; do sleep 0.02; done"
TOOLS = {"shell", "python", "jobs", "file_read", "file_list", "file_write", "file_patch", "result"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Model:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        """The result's fields, once it is known that its text has them too."""
        result = await self.client.call_tool(tool, arguments)
        fields, text = result.structured_content, result.content[0].text
        for name, value in fields.items():
            forms = [json.dumps(value, separators=(",", ":"), ensure_ascii=False), str(value)]
            assert value == "" or (f"{name}:" in text and any(form in text for form in forms)), name
        return {**fields, "is_error": result.is_error}

    async def shell(self, command, **arguments):
        return await self.call("shell", command=command, **arguments)

    async def until(self, condition, tool, **arguments):
        with anyio.fail_after(60):
            while not condition(result := await self.call(tool, **arguments)):
                await anyio.sleep(0.02)
        return result

    async def finish(self, call):
        unfinished = {"running", "needs_approval"}
        return await self.until(lambda now: now["status"] not in unfinished, "result", id=call["id"])

    async def answered(self, world, answer, tool, **arguments):
        """The card and the result of a call that the operator answers."""
        seen = {}

        async def operate():
            seen.update(await anyio.to_thread.run_sync(world.first_card))
            world.output(answer[0], seen["id"], *answer[1:])

        async with anyio.create_task_group() as group:
            group.start_soon(operate)
            result = await self.call(tool, **arguments)
        return seen, result


@asynccontextmanager
async def connect(world, *options, mode="auto", token=None, cwd=None, handshake="auto"):
    world.policy(f'mode = "{mode}"\n')
    env = world.env if token is None else {**world.env, "EXECGATE_TOKEN": token}
    server = StdioServerParameters(
        command=str(world.binary), args=["mcp", *options], env=env, cwd=cwd or world.workspace
    )
    async with Client(server, mode=handshake, read_timeout_seconds=120) as client:
        yield Model(client)


def has(result, **fields):
    assert {name: result.get(name) for name in fields} == fields, result


@pytest.mark.parametrize("handshake", ["auto", "legacy"])
async def test_shell_gives_status_and_both_streams(world, handshake):
    async with connect(world, handshake=handshake) as model:
        has(await model.shell("echo hi; cat"), status="exited", exit_code=0, stdout="hi\n", is_error=False)
        has(await model.shell("echo no >&2; exit 3"), exit_code=3, stderr="no\n", is_error=True)
        has(await model.shell("sleep 100", timeout=0.2), status="timed_out", is_error=True)


async def test_a_model_can_set_nothing_of_the_operators(world):
    async with connect(world) as model:
        tools = (await model.client.list_tools()).tools
        assert {tool.name for tool in tools} == TOOLS
        for tool in tools:
            assert tool.input_schema["additionalProperties"] is False
            assert all(isinstance(field["type"], str) for field in tool.input_schema["properties"].values())
        for name in ["yes", "mode", "workspace", "profile", "cwd", "session"]:
            refused = await model.shell("touch made", **{name: "x"})
            has(refused, status="failed", is_error=True)
            assert name in refused["reason"]
        for timeout in [0, -1, 1e30, "soon"]:
            assert "timeout" in (await model.shell("touch made", timeout=timeout))["reason"]
        assert not (world.workspace / "made").exists()
        has(await model.shell("touch made", timeout=None, allow_read=None), exit_code=0)
        assert (world.workspace / "made").exists()


async def test_the_working_directory_carries_over_and_stays_in_the_workspace(world):
    top, inner = str(world.workspace), str(world.workspace / "a b")
    async with connect(world) as model:
        has(await model.shell("mkdir 'a b' && cd 'a b' && false"), cwd=inner)
        has(await model.shell("pwd; touch ../above"), stdout=inner + "\n", exit_code=0)
        has(await model.call("python", code="import os; print(os.getcwd())"), stdout=inner + "\n")
        await model.call("file_write", path="here", content="")
        assert (world.workspace / "a b/here").exists()

        left = await model.shell("cd /usr")
        assert left["cwd"] == top and top in left["note"]

        await model.shell("cd 'a b'")
        shutil.rmtree(inner)
        refused = await model.shell("rm above")
        assert refused["is_error"] and "Nothing was run" in refused["reason"]
        has(await model.shell("ls"), stdout="above\n", cwd=top)


async def test_a_late_result_does_not_undo_a_later_move(world):
    for name in "ab":
        (world.workspace / name).mkdir()
    async with connect(world, "--patience", "0") as model:
        slow = await model.shell(f"{AWAIT_RELEASE}; cd a")
        await model.finish(await model.shell("cd b"))
        (world.workspace / "released").touch()
        has(await model.finish(slow), exit_code=0, cwd=str(world.workspace / "b"))


async def test_a_hint_names_the_argument_that_asks_for_the_right(world):
    outside = world.outside / "it's"
    outside.write_text("canary")
    async with connect(world) as model:
        hidden = await model.call("file_read", path=str(outside))
        assert hidden["is_error"] and "canary" not in hidden["stdout"]
        plain = world.outside / "plain"
        plain.write_text("canary")
        hidden = await model.shell(f"cat {plain}")
        (asked,) = (hint["if_needed_call_again_with"] for hint in hidden["hints"])
        assert asked == {"allow_read": [str(plain)]}
        card, result = await model.answered(world, ["approve"], "shell", command=f"cat {plain}", **asked)
        assert card["rights"]["read"] == [str(plain)]
        has(result, stdout="canary")
        relative = "../../outside/it's"
        card, result = await model.answered(
            world, ["approve"], "file_read", path=relative, allow_read=[relative]
        )
        assert card["rights"]["read"] == [str(outside)]
        has(result, stdout="canary")


async def test_a_denial_carries_the_operators_reason(world):
    async with connect(world, mode="ask") as model:
        _, result = await model.answered(
            world, ["deny", "--reason", "not now"], "shell", command="touch made"
        )
    has(result, status="denied", is_error=True)
    assert "not now" in result["reason"] and not (world.workspace / "made").exists()


async def test_long_output_is_cut_and_can_be_fetched_whole(world):
    whole = "".join(f"{number} é€😀\n" for number in range(9000))
    (world.workspace / "long").write_text(whole)
    async with connect(world) as model:
        result = await model.shell("cat long; cat long >&2")
        for stream in ["stdout", "stderr"]:
            head, rest = result[stream].split(f"\n[{result[stream + '_dropped']} bytes dropped", 1)
            tail = rest.split("]\n", 1)[1]
            assert whole.startswith(head) and whole.endswith(tail) and len((head + tail).encode()) <= 16384
            offset, middle, end = len(head.encode()), "", len(whole.encode()) - len(tail.encode())
            assert end - offset == result[stream + "_dropped"]
            while offset < end:
                page = await model.call(
                    "result", id=result["id"], stream=stream, offset=offset, length=end - offset
                )
                offset, middle = page["next_offset"], middle + page[stream]
            assert head + middle + tail == whole


async def test_output_past_the_cap_keeps_its_ends_and_binary_is_escaped(world):
    async with connect(world) as model:
        result = await model.shell(r"printf 'a\377\033\0'; head -c 6000000 /dev/zero | tr '\0' y; printf z")
        assert result["stdout"].startswith(r"a\xff\x1b\x00") and result["stdout"].endswith("yz")
        assert len(result["stdout"]) < 17000
        has(await model.call("result", id=result["id"], offset=6000010), stdout="z", total_bytes=6000011)
        assert "2 MiB" in (await model.call("result", id=result["id"], offset=3000000))["reason"]
        assert "past the end" in (await model.call("result", id=result["id"], offset=7000000))["reason"]
        has(await model.call("result", id="nothing"), is_error=True)


async def test_a_call_that_outlasts_the_patience_is_picked_up_and_runs_once(world):
    async with connect(world, "--patience", "0", mode="ask") as model:
        call = await model.shell(f"echo ran >> count; echo begun; {AWAIT_RELEASE}; echo ended")
        has(call, status="needs_approval", is_error=False)
        world.output("approve", call["id"])
        has(await model.until(lambda now: now["stdout"], "result", id=call["id"]), status="running")
        assert [job["id"] for job in (await model.call("jobs"))["jobs"]] == [call["id"]]
        (world.workspace / "released").touch()
        for _ in range(2):
            has(await model.finish(call), exit_code=0, stdout="begun\nended\n")
        assert (world.workspace / "count").read_text() == "ran\n"

        unwanted = await model.shell("touch made")
        has(await model.call("jobs", action="kill", id=unwanted["id"]), status="cancelled")
        assert world.pending() == []


async def test_progress_flows_at_the_gate_and_while_running(world):
    steps = []

    async def note(progress, total, message):
        steps.append(progress)
        if "waits for the operator" in message:
            world.cli("approve", message.split()[1])
        if "is running" in message:
            (world.workspace / "released").touch()

    async with connect(world, mode="ask") as model:
        arguments = {"command": f"touch made; {AWAIT_RELEASE}"}
        result = await model.client.call_tool("shell", arguments, progress_callback=note)
    has(result.structured_content, exit_code=0)
    assert len(steps) >= 2 and len(steps) == len(set(steps))


async def test_only_so_many_calls_are_unfinished_or_remembered(world):
    async with connect(world, "--patience", "0", mode="ask") as model:
        calls = [await model.shell(f"touch {number}") for number in range(33)]
        assert [call["status"] for call in calls] == ["needs_approval"] * 32 + ["failed"]
        world.output("deny", calls[0]["id"])
        await model.until(lambda now: len(now["jobs"]) == 31, "jobs")
        reads = [await model.finish(await model.shell("true")) for _ in range(70)]
        has(await model.call("result", id=reads[0]["id"]), status="failed")
        has(await model.call("result", id=reads[-1]["id"]), status="exited")
        has(await model.call("result", id=calls[0]["id"]), status="denied")


async def test_jobs_are_listed_read_and_killed_by_their_own_client_only(world):
    async with connect(world) as model:
        other = world.output("run", "--background", "-c", "sleep 100").strip()
        job = await model.shell("echo up; sleep 100", background=True)
        has(job, status="running", is_error=False)
        assert [row["id"] for row in (await model.call("jobs", action="list"))["jobs"]] == [job["id"]]
        has(await model.until(lambda now: now["log"], "jobs", action="logs", id=job["id"]), log="up\n")
        has(await model.call("jobs", action="logs", id=job["id"], offset=1), log="p\n", next_offset=3)
        has(await model.call("jobs", action="kill", id=other), is_error=True)
        has(await model.call("jobs", action="kill", id=job["id"]), status="cancelled")
        assert [row["id"] for row in json.loads(world.output("jobs", "list", "--json"))] == [other]


async def test_file_tools(world):
    async with connect(world) as model:
        has(await model.call("file_write", path="d/f", content="one\r\ntwo\r\ntwo\r\n"), is_error=False)
        has(await model.call("file_list"), stdout="d/\n")
        has(await model.call("file_list", path="d"), stdout="f\n")
        edits = [{"old": "one", "new": "1"}, {"old": "two", "new": "2"}]
        has(await model.call("file_patch", path="d/f", edits=edits), is_error=True)
        has(await model.call("file_read", path="d/f", start_line=1, lines=1), stdout="one\r\n")
        edits[1]["all"] = True
        has(await model.call("file_patch", path="d/f", edits=edits), is_error=False)
        has(await model.call("file_read", path="d/f", start_line=2), stdout="2\r\n2\r\n")
        has(await model.call("file_read", path="missing"), is_error=True)
    assert (world.workspace / "d/f").read_bytes() == b"1\r\n2\r\n2\r\n"


async def test_messages_larger_than_a_pipe_arrive_whole(world):
    content = "\x01é\n" * 150_000
    async with connect(world) as model:
        has(await model.call("file_write", path="big", content=content), is_error=False)
        assert (world.workspace / "big").read_text() == content
        results = []

        async def read():
            results.append(await model.call("file_read", path="big"))

        async with anyio.create_task_group() as group:
            for _ in range(8):
                group.start_soon(read)
        assert len(results) == 8 and all(result["stdout"].endswith("\\x01é\n") for result in results)
        has(await model.call("file_write", path="big", content="x" * 2_000_000), status="failed")
        assert (world.workspace / "big").read_text() == content


async def test_a_patch_passes_the_gate_with_its_diff(world):
    (world.workspace / "f").write_text("old\n")
    async with connect(world, mode="ask") as model:
        has(await model.call("file_read", path="f"), stdout="old\n")
        edits = [{"old": "old", "new": "new"}]
        card, result = await model.answered(world, ["approve"], "file_patch", path="f", edits=edits)
    assert "-old\n+new\n" in card["command"] and card["client"] == "mcp"
    assert not result["is_error"] and (world.workspace / "f").read_text() == "new\n"


async def test_python_is_fresh_unless_it_names_a_namespace(world):
    async with connect(world) as model:
        has(await model.call("python", code="x = 6\nx * 7"), stdout="42\n", is_error=False)
        failed = await model.call("python", code="\nx")
        assert failed["is_error"] and "line 2" in failed["stderr"] and "NameError" in failed["stderr"]
        has(await model.call("python", code="x = 1\n1 / 0", namespace="n"), is_error=True)
        has(await model.call("python", code="x + 1", namespace="n"), stdout="2\n")


async def test_a_figure_is_an_image(world):
    async with connect(world) as model:
        code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"
        result = await model.client.call_tool("python", {"code": code})
        fields = result.structured_content
        while fields["status"] == "running":
            result = await model.client.call_tool("result", {"id": fields["id"]})
            fields = result.structured_content
    has(fields, exit_code=0, figures=1)
    _, image = result.content
    assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(b"\x89PNG")


async def test_a_token_names_the_client_and_fails_closed(world):
    token = world.pair("helper")
    for wrong in ["", token + "x"]:
        async with connect(world, token=wrong) as model:
            refused = await model.shell("touch made")
            assert refused["status"] == "failed" and "token" in refused["reason"]
    assert not (world.workspace / "made").exists()
    async with connect(world, token=token, mode="ask") as model:
        card, result = await model.answered(world, ["approve"], "shell", command="touch made")
        assert card["client"] == "helper" and result["exit_code"] == 0
        world.output("clients", "revoke", "helper")
        has(await model.shell("true"), status="failed")


async def test_a_server_with_no_usable_workspace_says_why_on_each_call(world):
    async with connect(world, cwd=world.home) as model:
        assert "home folder" in (await model.shell("true"))["reason"]
    async with connect(world, "--workspace", "missing") as model:
        assert "missing" in (await model.call("file_list"))["reason"]
    async with connect(world, "--workspace", str(world.workspace), cwd=world.home) as model:
        has(await model.shell("pwd"), stdout=f"{world.workspace}\n")
    async with connect(world, "--mode", "none") as model:
        has(await model.shell("true"), status="blocked")
