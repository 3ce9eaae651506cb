"""One call in progress: the protocol, with no I/O of its own."""

import logging
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from . import _frames
from ._connection import Connection
from ._frames import MESSAGE, OUTPUTS, STDIN, parse_json
from ._kept import Collected
from ._link import Link
from ._results import Error, Output, Result, Waiting

ATTEMPTS = 5
RETIRING = (MESSAGE, b'"retiring"')
# For output that follows no `started`: a job's log, which the supervisor has already bounded.
UNBOUNDED = 1 << 62

log = logging.getLogger("execgate")


class Exchange:
    def __init__(self, link: Link, stdin: Iterator[bytes] | None = None, limit: int | None = None) -> None:
        """`limit` stands in for the supervisor's `kept_bytes`."""
        self._link = link
        self._stdin = stdin
        self._limit = limit
        self._connection: Connection | None = None
        self._unread: tuple[int, bytes] | None = None
        self._collected = Collected(UNBOUNDED)
        self._outbox: deque[bytes] = deque()
        self._sending = threading.Lock()
        # Input may cross the last event on its way, and must not pass for the next call's.
        self._is_reusable = True
        self.id: str | None = None
        self.result: Result | None = None
        self.reply: Any = None

    async def open(self, call: str) -> None:
        """Sends the call and awaits its first frame. Repeats it only if nothing was done with it."""
        link = self._link
        opening = link.opening(call)
        try:
            for _ in range(ATTEMPTS):
                self._connection = connection = link.take_idle() or await link.open()
                is_sent = True
                try:
                    await connection.send(opening)
                except ConnectionError:
                    # A supervisor that refuses a call may hang up on it. Its reason can still be read.
                    is_sent = False
                try:
                    first = await connection.read()
                except OSError as error:
                    # A reset means that it closed the connection with the call unread.
                    if is_sent and not isinstance(error, ConnectionResetError):
                        return self._lose(error)
                else:
                    if first != RETIRING:
                        self._unread = first
                        if first[0] == MESSAGE and first[1].startswith(b'{"need_env"'):
                            # Answered now, so that it neither waits for a reader nor follows a cancellation.
                            await self._take(self._unread[1], connection)
                            self._unread = None
                        return None
                connection.close()
                link.close()
            raise Error("each supervisor stopped before it took the call. Run `execgate doctor`")
        except BaseException:
            self.abandon()
            raise

    async def next(self, *, reports: bool = True) -> Output | Waiting | None:
        """The next thing to report, or None once the call has ended."""
        try:
            while connection := self._connection:
                try:
                    kind, body = self._unread or await connection.read()
                except OSError as error:
                    self._lose(error)
                    break
                self._unread = None
                if kind == MESSAGE:
                    if (waiting := await self._take(body, connection)) and reports:
                        return waiting
                elif name := OUTPUTS.get(kind):
                    self._collected.push(name, body)
                    if reports:
                        return Output(name, body)
        except BaseException:
            self.abandon()
            raise
        return None

    async def finish(self) -> Result:
        await self.next(reports=False)
        assert self.result is not None
        return self.result

    async def cancel(self) -> None:
        """May be called while another thread or task reads."""
        await self._send(_frames.message("cancel"))

    def abandon(self) -> None:
        """The supervisor cancels a request whose client has gone."""
        if self.result is None:
            self._end({"id": self.id, "status": "cancelled", "reason": "its client stopped waiting"})

    async def _take(self, body: bytes, connection: Connection) -> Waiting | None:
        event = parse_json(body.decode())[0]
        value: Any
        [(name, value)] = event.items() if isinstance(event, dict) else [(event, None)]
        if name == "started":
            self.id = value["id"]
            self._collected = Collected(self._limit or value["kept_bytes"])
            if self._stdin:
                await self._feed(self._stdin)
        elif name == "done":
            self.id = value["id"]
            self._end(value, connection)
        elif name == "more_stdin" and self._stdin:
            await self._feed(self._stdin)
        elif name == "need_env":
            await self._send(_frames.message({"env": self._link.variables(value)}), is_awaited=True)
        elif name == "waiting":
            self.id = card = value["id"]
            log.warning("request %s waits for the operator: `execgate approve %s` or `deny`", card, card)
            return Waiting(card, value)
        elif name == "reply":
            self.reply = value
            self._end({"status": "exited", "exit_code": 0}, connection)
        elif name == "error":
            self._end({"id": self.id, "status": "failed", "reason": value})
            raise Error(value)
        return None

    async def _feed(self, stdin: Iterator[bytes]) -> None:
        piece = next(stdin, None)
        await self._send(_frames.message("stdin_end") if piece is None else _frames.frame(STDIN, piece))

    async def _send(self, frame: bytes, *, is_awaited: bool = False) -> None:
        """Whoever is already sending takes the frame along, so frames never mix and nobody blocks."""
        if not is_awaited:
            self._is_reusable = False
        self._outbox.append(frame)
        while self._outbox and (connection := self._connection) and self._sending.acquire(blocking=False):
            try:
                if self._outbox:
                    await connection.send(self._outbox.popleft())
            except OSError:
                # The request has just ended, and reading tells how.
                pass
            finally:
                self._sending.release()

    def _lose(self, error: OSError) -> None:
        reason = f"the supervisor is gone ({error}). The ledger says whether anything ran"
        self._end({"id": self.id, "status": "unknown", "reason": reason})

    def _end(self, outcome: dict[str, Any], sound: Connection | None = None) -> None:
        connection, self._connection = self._connection, None
        self.result = self._collected.result(outcome)
        if sound and self._is_reusable:
            self._link.keep(sound)
        elif connection:
            connection.close()
