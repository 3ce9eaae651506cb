"""Finds or starts the supervisor, and keeps idle connections to it."""

import os
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import _frames
from ._connection import Connection, connect
from ._results import Error

PROTOCOL = 1
TOKEN_VARIABLE = "EXECGATE_TOKEN"
MAX_IDLE = 16
START_SECONDS = 60


def find_binary(search_path: str, workspace: str) -> Path:
    """Passes over the workspace, where a command could leave an `execgate` for this process to run."""
    for folder in map(Path, search_path.split(os.pathsep)):
        if folder.is_absolute() and (found := shutil.which("execgate", path=folder)):
            real = Path(found).resolve()
            steps = (real, *(step.resolve() for step in (folder, *folder.parents)))
            if not any(step.is_relative_to(workspace) for step in steps):
                return real
    raise Error(
        "cannot find `execgate` on PATH, outside the workspace. Install it, or give its path as `binary`"
    )


class Link:
    def __init__(
        self, kind: type[Connection], binary: Path, env: Mapping[str, str], token: str | None
    ) -> None:
        self._kind = kind
        self._binary = binary
        self._env = {name: value for name, value in env.items() if name != TOKEN_VARIABLE}
        if home := env.get("EXECGATE_HOME"):
            self._env["EXECGATE_HOME"] = str(Path(home).absolute())
        # An empty token is a wrong one, and does not mean none.
        token = env.get(TOKEN_VARIABLE) if token is None else token
        self._heading = f'{{"protocol":{PROTOCOL},"token":{_frames.to_json(token)},"call":'
        self._path: bytes | None = None
        # `pop` and `append` are atomic, so there is no lock for a fork to leave held.
        self._idle: list[Connection] = []

    def opening(self, call: str) -> bytes:
        return _frames.frame(_frames.MESSAGE, f"{self._heading}{call}}}".encode())

    def variables(self, patterns: Sequence[str]) -> dict[str, str | list[int]]:
        """Those that the supervisor names. No other is ever sent."""
        starts = tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))
        return {
            name: _frames.text(value)
            for name, value in self._env.items()
            if (name in patterns or name.startswith(starts)) and name.isprintable()
        }

    def take_idle(self) -> Connection | None:
        try:
            while not (connection := self._idle.pop()).is_open:
                pass
        except IndexError:
            return None
        return connection

    async def open(self) -> Connection:
        return await self._kind.open(self._reach)

    def keep(self, connection: Connection) -> None:
        if len(self._idle) < MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while connection := self.take_idle():
            connection.close()

    def _reach(self) -> socket.socket:
        if self._path and (stream := connect(self._path)):
            return stream
        # The one that answers may be on its way out.
        for _ in range(3):
            self._path = path = self._start()
            if stream := connect(path):
                return stream
        raise Error(f"nothing listens on {os.fsdecode(path)}. Run `execgate doctor`")

    def _start(self) -> bytes:
        try:
            done = subprocess.run(
                [self._binary, "socket"],
                cwd="/",
                env=self._env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=START_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Error(f"cannot run {self._binary}: {error}") from error
        if done.returncode != 0:
            raise Error(f"cannot start the supervisor: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout.removesuffix(b"\n")
