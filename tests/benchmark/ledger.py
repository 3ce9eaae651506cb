"""The rows that time a ledger of a million entries."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmark.commands import TRUE, WARM, Bench, Medians, Pace, Side

LARGE = 1_000_000
SMALL = 1_000
# The request that fills a ledger. Its kept output is 892 bytes.
MODEL = "seq 250"
LISTING = Pace(rounds=6, runs=20, warmup=3)
SCAN = Pace(rounds=3)


@contextmanager
def using(bench: Bench, *states: Path) -> Iterator[None]:
    """Work in the first of `states`, and stop each one's supervisor afterwards."""
    usual = bench.env["EXECGATE_HOME"]
    bench.env["EXECGATE_HOME"] = str(states[0])
    try:
        yield
    finally:
        for state in states:
            bench.env["EXECGATE_HOME"] = str(state)
            bench.stop()
        bench.env["EXECGATE_HOME"] = usual


@cache
def filled(bench: Bench, entries: int) -> Path:
    fill = Path(bench.execgate).parent / "examples" / "fill"
    if not fill.exists():
        sys.exit(f"{fill} is missing; build it with `cargo build --release --workspace --example fill`")
    state = bench.base / f"ledger-{entries}"
    with using(bench, state):
        bench.call(bench.run("--mode", "auto", "-c", MODEL), bench.small)
    bench.call([str(fill), str(state), str(entries)], bench.base)
    bench.call(["sync", "--file-system", "."], state)
    return state


@cache
def exported(bench: Bench) -> Path:
    export = bench.base / "export.jsonl"
    with using(bench, filled(bench, LARGE)):
        bench.call(["bash", "-c", '"$0" ledger export > "$1"', bench.execgate, str(export)], bench.base)
    bench.call(["sync", str(export)], bench.base)
    return export


def beside_ledger(bench: Bench, other: Path, pace: Pace, argv: list[str]) -> Medians:
    def within(state: Path) -> Side:
        def side() -> list[str]:
            bench.env["EXECGATE_HOME"] = str(state)
            return argv

        return side

    large = filled(bench, LARGE)
    with using(bench, large, other):
        return bench.compare(bench.small, pace, within(large), within(other))


def beside_checksum(bench: Bench, *arguments: str) -> Medians:
    ours, theirs = [bench.execgate, "ledger", *arguments], ["sha256sum", str(exported(bench))]
    with using(bench, filled(bench, LARGE)):
        return bench.compare(bench.small, SCAN, lambda: ours, lambda: theirs)


def warm_true(bench: Bench) -> Medians:
    return beside_ledger(bench, bench.base / "empty-true", WARM, bench.run("--", TRUE))


def warm_touch(bench: Bench) -> Medians:
    argv = bench.run("--mode", "auto", "-c", "touch f")
    return beside_ledger(bench, bench.base / "empty-touch", WARM, argv)


def latest(bench: Bench) -> Medians:
    return beside_ledger(bench, filled(bench, SMALL), LISTING, [bench.execgate, "ledger", "list"])


def search(bench: Bench) -> Medians:
    return beside_checksum(bench, "list", "--text", "unheard-of")


def verify(bench: Bench) -> Medians:
    return beside_checksum(bench, "verify")


def verify_file(bench: Bench) -> Medians:
    return beside_checksum(bench, "verify", "--file", str(exported(bench)))
