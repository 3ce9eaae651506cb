"""Output of any length in bounded memory."""

from typing import Any

from ._results import Hint, Result, record


class Kept:
    """Keeps the start and the end of a stream, and counts what fell between."""

    __slots__ = ("_half", "_head", "_tail", "dropped")

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self.dropped = 0

    def push(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._half) > 0:
            del self._tail[:excess]
            self.dropped += excess

    def __bytes__(self) -> bytes:
        gap = b"\n[%d bytes dropped]\n" % self.dropped if self.dropped else b""
        return b"".join((self._head, gap, self._tail))


class Collected:
    """What one request has written so far."""

    __slots__ = ("_figure_room", "_figures", "_figures_dropped", "_limit", "_streams")

    def __init__(self, limit: int) -> None:
        self._limit = self._figure_room = limit
        self._streams: dict[str, Kept] = {}
        self._figures: list[bytes] = []
        self._figures_dropped = 0

    def push(self, kind: str, data: bytes) -> None:
        if kind != "figure":
            if kind not in self._streams:
                self._streams[kind] = Kept(self._limit)
            self._streams[kind].push(data)
        elif 0 < len(data) <= self._figure_room:
            self._figure_room -= len(data)
            self._figures.append(data)
        else:
            self._figures_dropped += 1

    def result(self, outcome: dict[str, Any]) -> Result:
        stdout, stderr, get = self._streams.get("stdout"), self._streams.get("stderr"), outcome.get
        return Result(
            get("id"),
            outcome["status"],
            get("exit_code"),
            get("reason"),
            bytes(stdout) if stdout else b"",
            bytes(stderr) if stderr else b"",
            stdout.dropped if stdout else 0,
            stderr.dropped if stderr else 0,
            self._figures,
            self._figures_dropped,
            get("class"),
            get("labels", []),
            get("decided_by"),
            get("enforced", []),
            [record(Hint, hint) for hint in get("hints", ())],
            get("duration_ms", 0),
            get("final_cwd"),
        )
