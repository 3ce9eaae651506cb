"""A shell tool for openai-agents."""

# Types are checked both with the framework installed and without it.
# mypy: disable-error-code="import-not-found"

from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult, ShellTool

from .. import AsyncClient, Options, Result
from ._report import MAX_CHARACTERS, clip, exit_code, explained


def shell_tool(client: AsyncClient) -> ShellTool:
    """Each command is one request. Those after one that did not run to an end are not sent."""

    async def execute(request: ShellCommandRequest) -> ShellResult:
        action = request.data.action
        options: Options = {"timeout": action.timeout_ms / 1000} if action.timeout_ms else {}
        # The framework cuts from the end, where errors are, so each command is made to fit its share.
        share = (action.max_output_length or MAX_CHARACTERS) // max(len(action.commands), 1)
        outputs, goes_on = [], True
        for command in action.commands:
            if goes_on:
                result = await client.run(command, **options)
                outputs.append(_output(command, result, share))
                goes_on = result.status in ("exited", "signaled")
            else:
                note = "execgate: not sent, because an earlier command did not run to an end\n"
                outputs.append(ShellCommandOutput("", note, ShellCallOutcome("exit", 126), command))
        return ShellResult(outputs)

    return ShellTool(executor=execute)


def _output(command: str, result: Result, limit: int) -> ShellCommandOutput:
    stdout = result.stdout
    stderr = clip(explained(result.stderr, result), max(limit // 2, limit - len(stdout)))
    outcome = ShellCallOutcome("timeout" if result.status == "timed_out" else "exit", exit_code(result))
    return ShellCommandOutput(clip(stdout, limit - len(stderr)), stderr, outcome, command)
