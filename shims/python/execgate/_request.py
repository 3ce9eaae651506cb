"""Turns a command and its options into a call."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Literal, TypedDict

from ._frames import text, to_json

Mode = Literal["none", "ask", "review", "auto"]
StrPath = str | os.PathLike[str]
Command = str | bytes | Sequence[StrPath | bytes]
Stdin = str | bytes | Iterable[bytes]

STDIN_CHUNK = 256 << 10
MAX_SECONDS = 1e8


@dataclass(frozen=True, slots=True)
class Rights:
    """What a request asks for beyond its profile. A relative path starts at its working directory."""

    read: Sequence[StrPath] = ()
    write: Sequence[StrPath] = ()
    secrets: Sequence[str] = ()
    hosts: Sequence[str] = ()
    ports: Sequence[int] = ()

    def _message(self, cwd: str) -> dict[str, object]:
        for given in (self.read, self.write, self.secrets, self.hosts, self.ports):
            if isinstance(given, str | int):
                raise TypeError(f"a right takes a list: write [{given!r}]")

        def real(paths: Sequence[StrPath]) -> list[str]:
            return [utf8(os.path.realpath(Path(cwd, path))) for path in paths]

        return {
            "read": real(self.read),
            "write": real(self.write),
            "secrets": list(self.secrets),
            "hosts": list(self.hosts),
            "ports": list(self.ports),
        }


@dataclass(frozen=True, slots=True)
class Edit:
    """`old` must occur exactly once, unless `all` is set."""

    old: str | bytes
    new: str | bytes
    all: bool = False


class Asking(TypedDict, total=False):
    """The options of every request."""

    cwd: StrPath
    rights: Rights
    timeout: float | None
    wait: float
    key: str
    binary: bool


class Options(Asking, total=False):
    """The options of a command or a snippet."""

    stdin: Stdin | None
    merge: bool
    background: bool
    report_cwd: bool


def utf8(path: str) -> str:
    if not isinstance(text(path), str):
        raise ValueError(f"the path {path!r} is not UTF-8")
    return path


def milliseconds(name: str, seconds: float) -> int:
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"{name} is {seconds}. Give a number of seconds from 0 to {MAX_SECONDS:.0f}")
    return math.ceil(seconds * 1000)


def shell(command: Command) -> object:
    if isinstance(command, str | bytes):
        return {"shell": text(command)}
    return {"argv": [text(os.fspath(word)) for word in command]}


def snippet(code: str, namespace: str | None) -> object:
    return {"snippet": {"code": text(code), "namespace": namespace}}


def file(path: StrPath, action: object) -> object:
    return {"file": {"path": text(os.fspath(path)), "action": action}}


def streams(wait: float, stdin: Stdin | None, merge: bool, binary: bool = False) -> object:
    output = "binary" if binary else "text"
    return {
        "stdin": stdin is not None,
        "merge": merge,
        "wait_ms": milliseconds("wait", wait),
        "output": output,
    }


def pieces(stdin: Stdin | None) -> Iterator[bytes] | None:
    """None of them is empty or too long for a frame."""
    if stdin is None:
        return None
    if isinstance(stdin, str):
        stdin = stdin.encode(errors="surrogateescape")
    if isinstance(stdin, bytes):
        stdin = BytesIO(stdin)
    # A file's own pieces are lines, each of which would cost a round trip.
    if read := getattr(stdin, "read", None):
        stdin = iter(partial(read, STDIN_CHUNK), b"")
    return (part for piece in stdin for part in _cut(piece))


def _cut(piece: bytes) -> Iterator[bytes]:
    if not isinstance(piece, bytes):
        raise TypeError(f"stdin gave {type(piece).__name__}, not bytes. Open a file with 'rb'")
    return (piece[start : start + STDIN_CHUNK] for start in range(0, len(piece), STDIN_CHUNK))


def current_umask() -> int:
    """`os.umask` would change it for a moment, under every other thread."""
    found = re.search(rb"^Umask:\s*([0-7]+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    return int(found[1], 8) if found else 0o077


class Template:
    """What all of a client's requests share, encoded once."""

    def __init__(
        self, workspace: str, constant: dict[str, object], timeout: float | None, wait: float
    ) -> None:
        self._workspace, self._timeout, self._wait = workspace, timeout, wait
        self._constant = to_json(constant)[1:-1]
        self._usual = self._varying({})

    def run(self, command: object, options: Options) -> str:
        fields, attending = self._varying(options) if options else self._usual
        request = f'{{"command":{to_json(command)},{self._constant},{fields}}}'
        return f'{{"run":{{"request":{request},"streams":{attending}}}}}'

    def check(self, command: object, options: Options) -> str:
        fields, _ = self._varying(options)
        return f'{{"check":{{"request":{{"command":{to_json(command)},{self._constant},{fields}}}}}}}'

    def _varying(self, options: Options) -> tuple[str, str]:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise TypeError(f"there is no option {min(unknown)!r}. The options are {known}")
        cwd = self._workspace
        if "cwd" in options:
            cwd = utf8(os.path.normpath(Path(cwd, options["cwd"])))
        background = options.get("background", False)
        timeout = options.get("timeout", None if background else self._timeout)
        if timeout == 0:
            raise ValueError("timeout is 0. Give None for no limit")
        if options.get("key") == "":
            raise ValueError("key is empty")
        fields = {
            "cwd": cwd,
            "timeout_ms": None if timeout is None else milliseconds("timeout", timeout),
            "background": background,
            "key": options.get("key"),
            "report_cwd": options.get("report_cwd", False),
            "rights": options["rights"]._message(cwd) if "rights" in options else {},
        }
        attending = streams(
            options.get("wait", self._wait),
            options.get("stdin"),
            options.get("merge", False),
            options.get("binary", False),
        )
        return to_json({name: value for name, value in fields.items() if value})[1:-1], to_json(attending)
