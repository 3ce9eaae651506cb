"""A Python executor for smolagents' `CodeAgent`."""

# smolagents publishes no types, and may not be installed.
# mypy: disable-error-code="import-not-found, import-untyped", allow-subclassing-any

import json
import secrets
from typing import Any

from smolagents import Tool
from smolagents.local_python_executor import (
    CodeOutput,
    InterpreterError,
    PythonExecutor,
)
from smolagents.tools import get_tools_definition_code

from .. import Client, Error, Result
from ._report import clip, explained

# The answer follows a mark on a line of its own, and the mark ends it, so that a cut one is seen as such.
FINAL_ANSWER = """\
def final_answer(*args, **kwargs):
    import json, sys
    plain = lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    print("\\n{mark}" + json.dumps([args, kwargs], default=plain) + "{mark}", file=sys.__stdout__)
    raise SystemExit(0)
"""


class Executor(PythonExecutor):
    """Runs an agent's code, and its tools' source, in one named namespace. Only text and JSON come back."""

    def __init__(self, client: Client, namespace: str | None = None) -> None:
        self._client = client
        self._namespace = namespace or f"smolagents-{secrets.token_hex(4)}"
        self._mark = f"<final answer {secrets.token_hex(8)}>"
        self._tools: dict[str, Any] = {}
        self._variables: dict[str, str] = {}
        self._definitions = ""
        self._is_prepared = False

    def send_variables(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            try:
                self._variables[name] = json.dumps(value)
            except (TypeError, ValueError) as error:
                raise Error(
                    f"cannot send the variable {name}: {error}. Pass JSON or a file's path"
                ) from error
            self._is_prepared = False

    def send_tools(self, tools: dict[str, Any]) -> None:
        for name, tool in tools.items():
            if not isinstance(tool, Tool):
                raise Error(f"{name} is a managed agent, which code in the jail cannot call")
        others = {name: tool for name, tool in tools.items() if name != "final_answer"}
        definitions = get_tools_definition_code(others) if others else ""
        self._is_prepared &= definitions == self._definitions
        self._tools, self._definitions = tools, definitions

    def __call__(self, code_action: str) -> CodeOutput:
        if not self._is_prepared:
            prepared = self._client.python(self._preparation(), namespace=self._namespace)
            if not prepared.ok:
                raise _failure("The tools could not be set up, so the code did not run.\n", prepared)
            self._is_prepared = True

        result = self._client.python(code_action, namespace=self._namespace)
        logs, mark, rest = result.stdout.partition(f"\n{self._mark}")
        answer, end, _ = rest.partition(self._mark)
        if not result.ok:
            # An interpreter that was killed, or whose session ended, has lost them.
            names = ("final_answer", *self._tools, *self._variables)
            if any(f"name '{name}' is not defined" in result.stderr for name in names):
                self._is_prepared = False
            raise _failure(logs, result)
        if not mark and self._mark not in logs:
            return CodeOutput(None, clip(logs + result.stderr), False)
        try:
            args, kwargs = json.loads(answer if end else "")
        except ValueError:
            raise InterpreterError("The final answer is too long. Write it to a file instead.") from None
        finish = self._tools.get("final_answer", lambda answer: answer)
        return CodeOutput(finish(*args, **kwargs), clip(logs + result.stderr), True)

    def _preparation(self) -> str:
        lines = [
            f"globals()[{name!r}] = __import__('json').loads({value!r})"
            for name, value in self._variables.items()
        ]
        return "\n".join([self._definitions, *lines, FINAL_ANSWER.format(mark=self._mark)]).lstrip()


def _failure(before: str, result: Result) -> Exception:
    text = explained(clip(before + result.stderr), result)
    error: Exception = InterpreterError(text or f"The code exited with {result.exit_code}.")
    return error
