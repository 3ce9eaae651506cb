"""Eight clients at once, beside eight loops of bubblewrap. Each figure is the time for one request."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from benchmark.commands import BUBBLEWRAP, TRUE, Bench, Medians
from benchmark.kept import Client

CLIENTS = 8
REQUESTS = 150
ROUNDS = 4

# Gets ready, untimed, and returns what makes one request.
Loop = Callable[[], Callable[[], object]]


def time_together(loop: Loop) -> float:
    context = multiprocessing.get_context("fork")
    gate = context.Barrier(CLIENTS + 1, timeout=300)

    def work() -> None:
        request = loop()
        request()
        gate.wait()
        for _ in range(REQUESTS):
            request()

    workers = [context.Process(target=work) for _ in range(CLIENTS)]
    for worker in workers:
        worker.start()
    gate.wait()
    start = time.perf_counter()
    for worker in workers:
        worker.join()
        if worker.exitcode != 0:
            raise SystemExit("a client failed")
    return (time.perf_counter() - start) / (CLIENTS * REQUESTS)


def spawning(bench: Bench, cwd: Path, argv: list[str]) -> Loop:
    def request() -> None:
        no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
        _, status = os.waitpid(os.posix_spawnp(argv[0], argv, bench.env, file_actions=no_input), 0)
        if status != 0:
            raise SystemExit(f"{argv} failed")

    def loop() -> Callable[[], None]:
        os.chdir(cwd)
        return request

    return loop


def compare(bench: Bench, cwd: Path, ours: Loop) -> Medians:
    theirs = spawning(bench, cwd, [*BUBBLEWRAP, TRUE])
    rounds = [(time_together(ours), time_together(theirs)) for _ in range(ROUNDS)]
    return statistics.median(own for own, _ in rounds), statistics.median(other for _, other in rounds)


def kept_connections(bench: Bench, cwd: Path) -> Medians:
    token = bench.pair(cwd)

    def loop() -> Callable[[], object]:
        client = Client(cwd, token=token, env=bench.env, binary=bench.execgate)
        return lambda: client.run([TRUE]).check()

    return compare(bench, cwd, loop)


def whole_processes(bench: Bench, cwd: Path) -> Medians:
    return compare(bench, cwd, spawning(bench, cwd, bench.run("--", TRUE)))
