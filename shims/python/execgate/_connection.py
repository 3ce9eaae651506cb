"""One socket to the supervisor. Only this file knows how to wait.

The rest of the package is written once, as coroutines. Over a `BlockingConnection` they never suspend, so the
sync client runs them to their end with no event loop.
"""

import asyncio
import os
import socket
import struct
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from ._frames import HEADER
from ._results import Error

MAX_SOCKET_PATH = 107
CREDENTIALS = struct.Struct("iII")
CHUNK = 64 << 10


def connect(path: bytes) -> socket.socket | None:
    """None if nothing listens there. What does must be this user's or root's."""
    stream = socket.socket(socket.AF_UNIX)
    try:
        # The program may have set a default timeout, which a long command would outlast.
        stream.setblocking(True)
        if len(path) <= MAX_SOCKET_PATH:
            stream.connect(path)
        else:
            held = os.open(path, os.O_PATH)
            try:
                stream.connect(f"/proc/self/fd/{held}")
            finally:
                os.close(held)
        peer = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    except OSError as error:
        stream.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise Error(f"cannot connect to {os.fsdecode(path)}: {error.strerror}") from error
    if (uid := CREDENTIALS.unpack(peer)[1]) not in (0, os.geteuid()):
        stream.close()
        raise Error(f"{os.fsdecode(path)} is served by uid {uid}, not by this user or root")
    return stream


class Connection(ABC):
    def __init__(self, stream: socket.socket) -> None:
        self._socket = stream
        self._buffer = bytearray()
        self.is_open = True
        _connections.add(self)

    @classmethod
    @abstractmethod
    async def open(cls, reach: Callable[[], socket.socket]) -> Self:
        """`reach` blocks."""

    @abstractmethod
    async def send(self, data: bytes) -> None: ...

    @abstractmethod
    async def _receive(self) -> bytes: ...

    async def read(self) -> tuple[int, bytes]:
        """The next frame's kind and body."""
        buffer = self._buffer
        while True:
            if len(buffer) >= HEADER.size:
                kind, length = HEADER.unpack_from(buffer)
                if len(buffer) >= (end := HEADER.size + length):
                    body = bytes(buffer[HEADER.size : end])
                    del buffer[:end]
                    return kind, body
            if not (data := await self._receive()):
                raise ConnectionAbortedError("it closed the connection")
            buffer += data

    def close(self) -> None:
        self.is_open = False
        self._buffer.clear()
        self._socket.close()

    __del__ = close


class BlockingConnection(Connection):
    @classmethod
    async def open(cls, reach: Callable[[], socket.socket]) -> Self:
        return cls(reach())

    async def send(self, data: bytes) -> None:
        self._socket.sendall(data, socket.MSG_NOSIGNAL)

    async def _receive(self) -> bytes:
        return self._socket.recv(CHUNK)


class AsyncioConnection(Connection):
    """Belongs to no one event loop."""

    @classmethod
    async def open(cls, reach: Callable[[], socket.socket]) -> Self:
        connection = await asyncio.to_thread(lambda: cls(reach()))
        connection._socket.setblocking(False)
        return connection

    async def send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, data)

    async def _receive(self) -> bytes:
        data = await asyncio.get_running_loop().sock_recv(self._socket, CHUNK)
        if len(data) == CHUNK:
            # A socket that always has more never suspends its reader, which would starve other tasks.
            await asyncio.sleep(0)
        return data


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _close_inherited() -> None:
    """A child would take its parent's answers, and keep alive a request that the parent drops."""
    for connection in list(_connections):
        connection.close()


os.register_at_fork(after_in_child=_close_inherited)
