"""The same calls, blocking."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from ._client import AsyncClient, AsyncStream
from ._connection import BlockingConnection
from ._results import Output, Result, Waiting
from ._session import Session

P = ParamSpec("P")
T = TypeVar("T")


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that blocks where it might have suspended."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        value: T = stop.value
        return value
    raise AssertionError("a blocking call was suspended")


def blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method, assigned=("__name__", "__doc__"))
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return complete(method(self, *args, **kwargs))

    return call


def streaming(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, AsyncStream]],
) -> Callable[Concatenate["Client", P], "Stream"]:
    @wraps(method, assigned=("__name__", "__doc__"))
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Stream:
        return Stream(complete(method(cast(AsyncClient, self), *args, **kwargs)))

    return call


class Stream:
    """A request in progress. Iterate over it, from one thread, for its output as it flows."""

    def __init__(self, stream: AsyncStream) -> None:
        self._stream = stream

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Output | Waiting:
        try:
            return complete(anext(self._stream))
        except StopAsyncIteration:
            raise StopIteration from None

    def result(self) -> Result:
        """Waits for the end. The result also holds the output that was iterated over."""
        return complete(self._stream.result())

    def cancel(self) -> None:
        """Asks for the request to end, and returns at once. Any thread may call it."""
        complete(self._stream.cancel())

    def close(self) -> None:
        """Cancels the request unless it has ended, and waits until its processes are gone."""
        complete(self._stream.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client(Session):
    """A blocking client. Threads may share it, and so may a forked child."""

    _connection_kind = BlockingConnection

    run = blocking(AsyncClient.run)
    python = blocking(AsyncClient.python)
    stream = streaming(AsyncClient.stream)
    stream_python = streaming(AsyncClient.stream_python)
    attach = blocking(AsyncClient.attach)
    check = blocking(AsyncClient.check)
    jobs = blocking(AsyncClient.jobs)
    job_logs = blocking(AsyncClient.job_logs)
    kill_job = blocking(AsyncClient.kill_job)
    read_file = blocking(AsyncClient.read_file)
    list_folder = blocking(AsyncClient.list_folder)
    write_file = blocking(AsyncClient.write_file)
    patch_file = blocking(AsyncClient.patch_file)
    close = blocking(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
