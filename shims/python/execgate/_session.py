"""What a client is fixed to, and how its calls begin."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, cast

from . import _request
from ._connection import Connection
from ._exchange import Exchange
from ._frames import to_json
from ._link import Link, find_binary
from ._request import Mode, Options, StrPath, Template
from ._results import Error, Output


class Session:
    _connection_kind: ClassVar[type[Connection]]

    def __init__(
        self,
        workspace: StrPath,
        *,
        session: str = "default",
        mode: Mode | None = None,
        profile: str | None = None,
        token: str | None = None,
        name: str = "python",
        timeout: float | None = 600,
        wait: float = 180,
        env: Mapping[str, str] | None = None,
        binary: StrPath | None = None,
    ) -> None:
        """Captures `env`, by default this process's, and its umask. The first call connects.

        `token`, by default `EXECGATE_TOKEN`, names the client in place of `name`. `timeout` and `wait` are
        each request's defaults, in seconds.
        """
        env = os.environ if env is None else env
        self._workspace = _request.utf8(os.path.realpath(workspace))
        if not os.fspath(workspace) or not Path(self._workspace).is_dir():
            raise Error(f"cannot use the workspace {os.fspath(workspace)!r}: it is not a folder")
        home = _request.utf8(str(Path(env.get("HOME") or Path.home())))
        program = Path(binary).absolute() if binary else find_binary(env.get("PATH", ""), self._workspace)
        self._link = Link(self._connection_kind, program, env, token)
        self._session, self._name, self._timeout, self._wait = session, name, timeout, wait
        self._constant: dict[str, object] = {
            "place": {"client": name, "workspace": self._workspace, "home": home, "session": session},
            "umask": _request.current_umask(),
            "profile": profile,
            "mode": mode,
        }
        self._template: Template | None = None

    @property
    def workspace(self) -> Path:
        return Path(self._workspace)

    @property
    def session(self) -> str:
        return self._session

    async def _greet(self) -> Template:
        welcome = (await self._ask(to_json("hello"))).reply
        constant = {**self._constant, "env": self._link.variables(welcome["variables"])}
        self._template = Template(self._workspace, constant, self._timeout, self._wait)
        return self._template

    async def _ask(self, call: str) -> Exchange:
        """Sees through a call that has a reply."""
        exchange = Exchange(self._link)
        await exchange.open(call)
        (await exchange.finish()).check()
        return exchange

    async def _begin(self, command: object, options: Options, limit: int | None = None) -> Exchange:
        call = (self._template or await self._greet()).run(command, options)
        exchange = Exchange(self._link, _request.pieces(options.get("stdin")), limit)
        await exchange.open(call)
        return exchange

    async def _file(
        self, path: StrPath, action: object, options: _request.Asking, limit: int = 64 << 20
    ) -> bytes:
        """All that it prints, or an error: never a part."""
        # The start, which is half of what is kept, must hold all of it.
        exchange = await self._begin(_request.file(path, action), cast(Options, options), 2 * limit + 2)
        size = 0
        while event := await exchange.next():
            if isinstance(event, Output) and event.kind == "stdout":
                size += len(event.data)
            if size > limit:
                exchange.abandon()
                raise Error(f"{os.fspath(path)} is over the limit of {limit} bytes. Read fewer lines")
        return (await exchange.finish()).check().stdout_bytes

    async def _reply(self, call: str, **arguments: object) -> Any:
        return (await self._ask(to_json({call: arguments}))).reply
