"""What calls return and raise."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Status = Literal[
    "exited",
    "signaled",
    "timed_out",
    "limit",
    "cancelled",
    "blocked",
    "denied",
    "expired",
    "needs_approval",
    "running",
    "unknown",
    "failed",
]
Record = TypeVar("Record", bound="DataclassInstance")


def record(kind: type[Record], message: Mapping[str, Any]) -> Record:
    """Leaves out the fields that a later supervisor adds. `class` becomes `class_`."""
    return kind(*(message.get(field.name.rstrip("_")) for field in fields(kind)))


@dataclass(frozen=True, slots=True)
class Hint:
    """Says that the jail is, or may be, why something failed."""

    rule: str
    message: str
    right: str | None


@dataclass(slots=True)
class Result:
    """How a request ended. Each stream holds its start and its end, with a line that marks any gap."""

    id: str | None
    status: Status
    exit_code: int | None
    reason: str | None
    stdout_bytes: bytes
    stderr_bytes: bytes
    stdout_dropped: int
    stderr_dropped: int
    figures: list[bytes]
    figures_dropped: int
    class_: str | None
    labels: list[str]
    decided_by: str | None
    enforced: list[str]
    hints: list[Hint]
    duration_ms: int
    final_cwd: str | None

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        """It exited with 0, or started as a job."""
        return self.status == "running" or (self.status == "exited" and self.exit_code == 0)

    @property
    def explanation(self) -> str:
        """What execgate has to add to the output, in lines. Empty for an ordinary exit."""
        lines = [f"hint ({hint.rule}): {hint.message}" for hint in self.hints if hint.message != self.reason]
        if self.reason or self.status != "exited":
            lines.insert(0, f"{self.status}: {self.reason}" if self.reason else self.status)
        return "".join(f"execgate: {line}\n" for line in lines)

    def check(self) -> Self:
        """Raises `RequestError` unless it is `ok`."""
        if not self.ok:
            raise RequestError(self)
        return self


@dataclass(frozen=True, slots=True)
class Output:
    """A piece of a stream, cut anywhere, or one whole PNG file."""

    kind: Literal["stdout", "stderr", "figure"]
    data: bytes


@dataclass(frozen=True, slots=True)
class Waiting:
    """The request waits for the operator."""

    id: str
    card: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Finding:
    label: str
    severity: str
    reason: str
    part: str


@dataclass(frozen=True, slots=True)
class Checked:
    """The screen's verdict, and what the gate would do now."""

    class_: Literal["read", "act", "danger", "block"]
    decision: Literal["runs", "asks", "blocked"]
    labels: list[str]
    findings: list[Finding]
    because: list[str]


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    command: str
    client: str
    workspace: str
    session: str
    started_ms: int
    status: Status
    exit_code: int | None


class Error(Exception):
    """The supervisor cannot be reached, or refuses the call."""


class RequestError(Error):
    """A request did not succeed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        lines = (result.stderr[-2000:].strip(), result.explanation.strip())
        return "\n".join(filter(None, lines)) or f"the command exited with {result.exit_code}"
