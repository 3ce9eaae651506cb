"""The calls, as the async client offers them."""

import os
from collections.abc import Sequence
from typing import Self, Unpack, cast

from . import _request
from ._connection import AsyncioConnection
from ._exchange import Exchange
from ._frames import text, to_json
from ._request import Asking, Command, Edit, Options, Stdin, StrPath
from ._results import Checked, Finding, Job, Output, Result, Waiting, record
from ._session import Session


class AsyncStream:
    """A request in progress. Iterate over it, from one task, for its output as it flows."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output | Waiting:
        if event := await self._exchange.next():
            return event
        raise StopAsyncIteration

    async def result(self) -> Result:
        """Waits for the end. The result also holds the output that was iterated over."""
        return await self._exchange.finish()

    async def cancel(self) -> None:
        """Asks for the request to end, and returns at once. Any task may call it."""
        await self._exchange.cancel()

    async def close(self) -> None:
        """Cancels the request unless it has ended, and waits until its processes are gone."""
        try:
            await self._exchange.cancel()
            await self._exchange.finish()
        finally:
            self._exchange.abandon()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncClient(Session):
    """A client for asyncio. Tasks may share it, and cancelling one cancels its request."""

    # The sync client borrows these methods, so they use only what `Session` has.
    _connection_kind = AsyncioConnection

    async def run(self, command: Command, **options: Unpack[Options]) -> Result:
        """Runs a string as a bash script, or a list as a program and its arguments."""
        return await (await self._begin(_request.shell(command), options)).finish()

    async def python(self, code: str, *, namespace: str | None = None, **options: Unpack[Options]) -> Result:
        """Runs code as a notebook's cell. Snippets that name the same `namespace` share their variables."""
        return await (await self._begin(_request.snippet(code, namespace), options)).finish()

    async def stream(self, command: Command, **options: Unpack[Options]) -> AsyncStream:
        """Like `run`, but returns once the request waits or runs."""
        return AsyncStream(await self._begin(_request.shell(command), options))

    async def stream_python(
        self, code: str, *, namespace: str | None = None, **options: Unpack[Options]
    ) -> AsyncStream:
        """Like `python`, but returns once the request waits or runs."""
        return AsyncStream(await self._begin(_request.snippet(code, namespace), options))

    async def attach(
        self,
        id: str,
        *,
        wait: float | None = None,
        stdin: Stdin | None = None,
        merge: bool = False,
        binary: bool = False,
    ) -> Result:
        """Comes back to a request that needed approval, and runs it once it has it."""
        streams = _request.streams(self._wait if wait is None else wait, stdin, merge, binary)
        exchange = Exchange(self._link, _request.pieces(stdin))
        await exchange.open(to_json({"attach": {"id": id, "client": self._name, "streams": streams}}))
        return await exchange.finish()

    async def check(self, command: Command, *, python: bool = False, **options: Unpack[Asking]) -> Checked:
        """Says what the screen makes of a command, or of Python code. Runs nothing."""
        if not python:
            asked = _request.shell(command)
        elif isinstance(command, str):
            asked = _request.snippet(command, None)
        else:
            raise TypeError("Python code must be a str")
        template = self._template or await self._greet()
        reply = (await self._ask(template.check(asked, cast(Options, options)))).reply
        return record(Checked, {**reply, "findings": [record(Finding, one) for one in reply["findings"]]})

    async def jobs(self, *, all: bool = False) -> list[Job]:
        """The running jobs. With `all`, also those that have ended lately."""
        return [record(Job, job) for job in await self._reply("jobs", all=all)]

    async def job_logs(self, id: str) -> str:
        """The start and the end of what a job has written."""
        return (await (await self._ask(to_json({"job_logs": {"id": id}}))).finish()).stdout

    async def kill_job(self, id: str) -> None:
        """Ends a job and all it started."""
        await self._reply("job_kill", id=id)

    async def read_file(
        self,
        path: StrPath,
        *,
        skip: int = 0,
        lines: int | None = None,
        max_bytes: int = 64 << 20,
        **options: Unpack[Asking],
    ) -> bytes:
        """A file's bytes: all of them, or `lines` lines after the first `skip`."""
        options.setdefault("binary", True)
        return await self._file(path, {"read": {"skip": skip, "lines": lines}}, options, max_bytes)

    async def list_folder(self, path: StrPath = ".", **options: Unpack[Asking]) -> list[str]:
        """A folder's names in order, with `/` after each folder."""
        options.setdefault("binary", True)
        return os.fsdecode(await self._file(path, "list", options)).split("\n")[:-1]

    async def write_file(self, path: StrPath, content: str | bytes, **options: Unpack[Asking]) -> None:
        """Makes the file and its folders, or replaces its content."""
        await self._file(path, {"write": {"content": text(content)}}, options)

    async def patch_file(self, path: StrPath, edits: Sequence[Edit], **options: Unpack[Asking]) -> None:
        """Makes every edit, in order, or none."""
        sent = [{"old": text(edit.old), "new": text(edit.new), "all": edit.all} for edit in edits]
        await self._file(path, {"patch": {"edits": sent}}, options)

    async def close(self) -> None:
        """Closes the idle connections. Jobs go on, and a later call connects again."""
        self._link.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
