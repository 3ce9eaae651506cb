"""What a request would take if execgate's own work took no time: the sum of the steps that it cannot skip."""

import os
import statistics
import time

from benchmark.commands import BUBBLEWRAP, TRUE, WARM, Bench, Medians

NAMESPACES = ["unshare", "--user", "--mount", "--pid", "--ipc", "--uts", "--net", "--fork", TRUE]


def empty_client(bench: Bench) -> list[str]:
    source, program = bench.base / "empty.c", bench.base / "empty"
    source.write_text("int main(void) { return 0; }\n")
    bench.call(["cc", "-O2", "-static-pie", "-o", str(program), str(source)], bench.base)
    return [str(program)]


def client_and(bench: Bench, command: list[str], theirs: list[str]) -> Medians:
    client = empty_client(bench)
    start, first = bench.compare(bench.small, WARM, lambda: client, lambda: theirs)
    work, second = bench.compare(bench.small, WARM, lambda: command, lambda: theirs)
    return start + work, (first + second) / 2


def one_sync(bench: Bench) -> float:
    """Of a page that the file has already, which is the cheapest."""
    times = []
    with (bench.base / "synced").open("wb") as file:
        for _ in range(WARM.runs):
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            start = time.perf_counter()
            os.fdatasync(file)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def true(bench: Bench) -> Medians:
    return client_and(bench, [TRUE], [*BUBBLEWRAP, TRUE])


def touch(bench: Bench) -> Medians:
    command, folder = ["bash", "-c", "touch f"], str(bench.small)
    ours, theirs = client_and(bench, command, [*BUBBLEWRAP, "--bind", folder, folder, *command])
    return ours + one_sync(bench), theirs


def new_session(bench: Bench) -> Medians:
    return client_and(bench, NAMESPACES, [*BUBBLEWRAP, TRUE])
