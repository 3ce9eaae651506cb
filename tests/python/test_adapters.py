"""Each adapter under its real framework, with a scripted model."""

import asyncio
import os

import execgate
import pytest
from test_client import HOLD, is_held

# Before the frameworks are imported, so that none reports to anyone.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)


def openai_outputs(client, *actions):
    """What the model is shown for each action."""
    from agents import Agent, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message
    from execgate.adapters.openai_agents import shell_tool
    from openai.types.responses import ResponseFunctionShellToolCall as Call

    calls = [
        [Call(type="shell_call", id=f"i{n}", call_id=f"c{n}", status="completed", action=action)]
        for n, action in enumerate(actions)
    ]
    model = ScriptedModel([*calls, [assistant_message("finished")]])
    agent = Agent(name="coder", model=model, tools=[shell_tool(client)])
    run = asyncio.run(Runner.run(agent, "go", run_config=RunConfig(tracing_disabled=True)))
    assert run.final_output == "finished"
    return [item["output"] for item in model.calls[-1].input if item.get("type") == "shell_call_output"]


def test_openai_agents_is_approved_and_denied(world):
    actions = {"commands": ["echo hi > yes", "cat yes"]}, {"commands": ["touch no", "touch after"]}
    with world.operator("approve", "deny"):
        allowed, refused = openai_outputs(world.client(execgate.AsyncClient), *actions)
    assert [(one["stdout"], one["outcome"]["exit_code"]) for one in allowed] == [("", 0), ("hi\n", 0)]
    assert [one["outcome"]["exit_code"] for one in refused] == [126, 126]
    assert "denied: not today" in refused[0]["stderr"]
    assert [path.name for path in world.workspace.iterdir()] == ["yes"]


def test_openai_agents_sees_a_timeout_and_the_end_of_long_output(world):
    world.policy('mode = "auto"\n')
    [slow], [long] = openai_outputs(
        world.client(execgate.AsyncClient),
        {"commands": ["sleep 300"], "timeout_ms": 200},
        {"commands": ["seq 100000; echo broke >&2; exit 2"], "max_output_length": 500},
    )
    assert slow["outcome"]["type"] == "timeout"
    assert (long["stdout"][:4], long["stdout"][-7:], long["stderr"]) == ("1\n2\n", "100000\n", "broke\n")


@pytest.mark.parametrize("is_async", [False, True])
def test_deepagents_uses_each_tool_and_is_asked_only_about_changes(world, is_async):
    from deepagents import create_deep_agent
    from execgate.adapters.deepagents import Sandbox
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    file = f"{world.workspace}/src/a.py"
    steps = [
        ("write_file", {"file_path": file, "content": "x = 1\nprint(x, x)\n"}, file),
        ("edit_file", {"file_path": file, "old_string": "x", "new_string": "y", "replace_all": True}, " 3 "),
        ("read_file", {"file_path": file}, "print(y, y)"),
        ("ls", {"path": f"{world.workspace}/src"}, file),
        ("glob", {"pattern": "**/*.py"}, file),
        ("grep", {"pattern": "print(y", "glob": "*.py"}, file),
        ("execute", {"command": "python3 src/a.py"}, "1 1"),
        ("execute", {"command": "touch no"}, "denied: not today"),
        ("write_file", {"file_path": file, "content": "lost"}, "denied: not today"),
    ]
    calls = [
        AIMessage("", tool_calls=[{"id": f"c{n}", "name": s[0], "args": s[1]}]) for n, s in enumerate(steps)
    ]
    model = Model(messages=iter([*calls, AIMessage("finished")]))
    agent, task = create_deep_agent(model, backend=Sandbox(world.client())), {"messages": [("user", "go")]}
    with world.operator("approve", "approve", "approve", "deny", "deny") as cards:
        state = asyncio.run(agent.ainvoke(task)) if is_async else agent.invoke(task)
    shown = [message.text for message in state["messages"] if message.type == "tool"]
    for (name, _, expected), text in zip(steps, shown, strict=True):
        assert expected in text, name
    assert [card["language"] for card in cards] == ["file", "file", "bash", "bash", "file"]
    assert (world.workspace / "src/a.py").read_text() == "y = 1\nprint(y, y)\n"
    assert not (world.workspace / "no").exists()


def test_the_deepagents_backend_moves_files_and_reports_faults(world, client):
    from execgate.adapters.deepagents import Sandbox

    sandbox = Sandbox(client)
    assert [one.error for one in sandbox.upload_files([("a.png", b"\xff\0"), ("b", b"A\r\na\r\n")])] == [
        None
    ] * 2
    assert [(one.content, one.error) for one in sandbox.download_files(["a.png", "absent", "."])] == [
        (b"\xff\0", None),
        (None, "file_not_found"),
        (None, "is_directory"),
    ]
    assert sandbox.read("a.png").file_data["content"] == "/wA="
    found = sandbox.grep("a", max_count=1, ignore_case=True)
    assert (found.matches, found.truncated) == (
        [{"path": f"{world.workspace}/b", "line": 1, "text": "A"}],
        True,
    )
    assert sandbox.grep("absent").matches == sandbox.grep("a", glob="*.py").matches == []
    assert "No such file" in sandbox.grep("a", "absent").error
    assert "No such file" in sandbox.glob("*", "absent").error

    async def cancel():
        task = asyncio.create_task(sandbox.aexecute(HOLD))
        await asyncio.to_thread(world.wait_until, lambda: is_held(world))
        task.cancel()
        await asyncio.to_thread(world.wait_until, lambda: not is_held(world))

    asyncio.run(cancel())


def code_agent(client, *snippets, tools=()):
    from execgate.adapters.smolagents import Executor
    from smolagents import ChatMessage, CodeAgent, Model

    script = iter(snippets)

    class Scripted(Model):
        def generate(self, *_, **__):
            return ChatMessage(role="assistant", content=f"<code>\n{next(script)}\n</code>")

    return CodeAgent(tools=list(tools), model=Scripted(), executor=Executor(client), verbosity_level=-1)


def test_smolagents_keeps_state_through_an_error_and_a_denial(world):
    from smolagents import tool

    @tool
    def double(number: int) -> int:
        """Doubles a number.

        Args:
            number: The number.
        """
        return 2 * number

    agent = code_agent(
        world.client(),
        "total = double(start)\nprint('total is', total)",
        "print('before')\n1 / 0",
        "open('no', 'w')",
        "final_answer({'total': total})\nopen('after', 'w')",
        tools=[double],
    )
    with world.operator("approve", "approve", "approve", "deny", "approve"):
        assert agent.run("go", additional_args={"start": 21}) == {"total": 42}
    _, first, failed, denied, _ = agent.memory.steps
    assert "total is 42" in first.observations
    assert "before" in str(failed.error) and "ZeroDivisionError" in str(failed.error)
    assert "denied: not today" in str(denied.error)
    assert list(world.workspace.iterdir()) == []


def test_smolagents_gets_an_object_as_text_and_outlives_its_interpreter(client):
    answer = "class Thing:\n    def __str__(self): return 'a thing'\nfinal_answer([Thing()])"
    agent = code_agent(client, "import os\nos._exit(9)", answer, "final_answer('x' * 5_000_000)", answer)
    assert agent.run("go") == ["a thing"]
    assert "too long" in str(agent.memory.steps[3].error)
    with pytest.raises(execgate.Error, match="variable thing"):
        agent.run("go", additional_args={"thing": object()})
