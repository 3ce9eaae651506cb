"""The rows that time one call over a kept connection, beside an unconfined spawn from the same client."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmark.commands import TRUE, Bench, Medians

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "shims/python"))

from execgate import Client as Client

ROUNDS = 10
RUNS = 50


def compare(bench: Bench, ours: Callable[[], object], argv: list[str]) -> Medians:
    def theirs() -> None:
        subprocess.run(argv, cwd=bench.small, env=bench.env, capture_output=True, check=True)

    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(ROUNDS):
        for side, taken in zip((ours, theirs), times, strict=True):
            side()
            for _ in range(RUNS):
                start = time.perf_counter()
                side()
                taken.append(time.perf_counter() - start)
    return statistics.median(times[0]), statistics.median(times[1])


def sdk(bench: Bench, cwd: Path) -> Client:
    token = bench.pair(cwd)
    return Client(cwd, token=token, env=bench.env, binary=bench.execgate)


@contextmanager
def mcp(bench: Bench, cwd: Path) -> Iterator[Callable[[str, dict[str, str]], None]]:
    env = {**bench.env, "EXECGATE_TOKEN": bench.pair(cwd)}
    pipe = subprocess.PIPE
    with subprocess.Popen([bench.execgate, "mcp"], cwd=cwd, env=env, stdin=pipe, stdout=pipe) as server:

        def send(**message: object) -> None:
            assert server.stdin
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        def ask(method: str, **params: object) -> Any:
            assert server.stdout
            send(id=time.monotonic_ns() % 2**50, method=method, params=params)
            return json.loads(server.stdout.readline())["result"]

        def call(tool: str, arguments: dict[str, str]) -> None:
            result = ask("tools/call", name=tool, arguments=arguments)
            if result["structuredContent"]["exit_code"] != 0:
                sys.exit(f"{tool} failed: {result}")

        ask(
            "initialize",
            protocolVersion="2025-11-25",
            capabilities={},
            clientInfo={"name": "bench", "version": "1"},
        )
        send(method="notifications/initialized")
        yield call


def sdk_true(bench: Bench, cwd: Path) -> Medians:
    client = sdk(bench, cwd)
    return compare(bench, lambda: client.run([TRUE]).check(), [TRUE])


def sdk_snippet(bench: Bench, cwd: Path) -> Medians:
    client = sdk(bench, cwd)
    return compare(bench, lambda: client.python("pass").check(), ["python3", "-c", "pass"])


def mcp_true(bench: Bench, cwd: Path) -> Medians:
    with mcp(bench, cwd) as call:
        return compare(bench, lambda: call("shell", {"command": "true"}), ["bash", "-c", "true"])


def mcp_snippet(bench: Bench, cwd: Path) -> Medians:
    with mcp(bench, cwd) as call:
        return compare(bench, lambda: call("python", {"code": "pass"}), ["python3", "-c", "pass"])
