#!/usr/bin/env python3
"""Time execgate beside bubblewrap and beside no sandbox, in a throwaway home, and print the ratios.

Needs hyperfine, bubblewrap, curl, git, make and a C compiler.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmark import crowd, floors, idle, kept, ledger, network, review, rivals
from benchmark.commands import ARCHIVE_FILES, C_FILES, LARGE_FILES, Bench, Medians

REPOSITORY = Path(__file__).resolve().parent.parent
InWorkspace = Callable[[Bench, Path], Medians]


@dataclass(frozen=True)
class Row:
    what: str
    beside: str
    goal: float
    measure: Callable[[Bench], Medians]


def in_both(name: str, what: str, beside: str, goal: float, measure: InWorkspace) -> dict[str, Row]:
    """A row for the small workspace, and one for the large."""
    return {
        name: Row(what, beside, goal, lambda bench: measure(bench, bench.small)),
        f"{name}-large": Row(
            f"  {LARGE_FILES:,} files", beside, goal, lambda bench: measure(bench, bench.large)
        ),
    }


ROWS = {
    **in_both("true", "warm `true`", "bubblewrap", 0.33, Bench.warm_true),
    **in_both("touch", "warm `touch f`", "bubblewrap", 0.5, Bench.warm_touch),
    **in_both("shim", "`touch f` by the shim", "bubblewrap", 0.5, Bench.shim),
    **in_both("sdk-true", "`true`, Python package", "a spawn", 1.5, kept.sdk_true),
    **in_both("mcp-true", "`true`, MCP", "a spawn", 1.5, kept.mcp_true),
    **in_both("sdk-snippet", "snippet, Python package", "python3", 0.25, kept.sdk_snippet),
    **in_both("mcp-snippet", "snippet, MCP", "python3", 0.25, kept.mcp_snippet),
    **in_both("crowd", "a request, 8 clients", "bubblewrap", 0.25, crowd.kept_connections),
    **in_both("crowd-run", "the same, 8 loops of `run`", "bubblewrap", 0.25, crowd.whole_processes),
    **in_both("new-session", "first request of a session", "bubblewrap", 1.5, Bench.new_session),
    "first-ever": Row("first request ever", "bubblewrap", 5, Bench.first_ever),
    "floor-true": Row("an empty client, and `true`", "bubblewrap", 0.33, floors.true),
    "floor-touch": Row("that client, `touch f`, a sync", "bubblewrap", 0.5, floors.touch),
    "floor-session": Row("that client, `unshare true`", "bubblewrap", 1.5, floors.new_session),
    "checksum": Row(f"`sha256sum`, {ARCHIVE_FILES:,} files of 20 kB", "unconfined", 1.03, Bench.checksum),
    "search": Row(f"`grep -r`, {ARCHIVE_FILES:,} files of 20 kB", "unconfined", 1.03, Bench.search_sources),
    "search-tiny": Row(f"`grep -r`, {LARGE_FILES:,} tiny files", "unconfined", 1.03, Bench.search),
    "compile": Row(f"`make`, {C_FILES} C files", "unconfined", 1.03, Bench.compile),
    "tests": Row("CPython's tests of 4 modules", "unconfined", 1.03, Bench.test_suite),
    "unpack": Row(f"`tar x`, {ARCHIVE_FILES:,} files", "unconfined", 1.5, Bench.unpack),
    "output": Row("1 GiB of output", "cat", 2, Bench.output),
    "tunnel": Row("1 GiB through a tunnel", "direct", 1.5, network.tunnel),
    "diff": Row(f"`diff`, {LARGE_FILES:,} files", "100 files", 2, review.diff),
    "review-first": Row(f"first review, {LARGE_FILES:,} files", "auto mode", 1.1, review.first_request),
    **{name: Row("warm `true`", name, 1, partial(rivals.warm_true, name)) for name in rivals.COMMANDS},
    "ledger-true": Row("warm `true`, large ledger", "empty", 1.1, ledger.warm_true),
    "ledger-touch": Row("warm `touch f`, large ledger", "empty", 1.1, ledger.warm_touch),
    "ledger-list": Row("`ledger list`", "small", 1.1, ledger.latest),
    "ledger-search": Row("`ledger list --text`, no match", "sha256sum", 3, ledger.search),
    "verify": Row("`ledger verify`", "sha256sum", 3, ledger.verify),
    "verify-file": Row("`ledger verify --file`", "sha256sum", 3, ledger.verify_file),
}
SCREEN = "screen"
IDLE = "idle"
TOOLS = ["hyperfine", "bwrap", "curl", "git", "make", "cc"]


def print_row(*cells: str) -> None:
    widths = [17, 30, 10, 10, 10, 6, 5]
    print(
        "|", " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), "|", flush=True
    )


def print_table(execgate: Path, names: list[str]) -> None:
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        sys.exit(f"install {', '.join(missing)}")
    print_row("Row", "What", "execgate", "Beside", "Its time", "Ratio", "Goal")
    print_row(*["---"] * 7)
    # /tmp is often in memory, where the ledger's sync is free.
    with tempfile.TemporaryDirectory(prefix="execgate-bench-", dir="/var/tmp") as base:
        bench = Bench(execgate, Path(base))
        for name in names:
            if name == IDLE:
                bench.notes.append(idle.measure(bench))
                continue
            if name in rivals.COMMANDS and not shutil.which(name):
                bench.notes.append(f"{name} is not on PATH, so its row is left out.")
                continue
            row = ROWS[name]
            try:
                ours, theirs = row.measure(bench)
            finally:
                bench.stop()
            times = [f"{seconds * 1000:.2f} ms" for seconds in (ours, theirs)]
            print_row(name, row.what, times[0], row.beside, times[1], f"{ours / theirs:.2f}x", f"{row.goal}x")
        for note in bench.notes:
            print(f"\n{note}")


def cargo(*arguments: str) -> str:
    done = subprocess.run(
        ["cargo", *arguments], cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"{done.stdout}cargo {shlex.join(arguments)} failed")
    return done.stdout


def build() -> Path:
    cargo("build", "--release", "--workspace", "--bins", "--example", "fill")
    target = json.loads(cargo("metadata", "--no-deps", "--format-version=1"))["target_directory"]
    return Path(target) / "release" / "execgate"


def main() -> None:
    everything = [*ROWS, IDLE, SCREEN]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--execgate", type=Path, metavar="PATH", help="time this binary, and build none")
    parser.add_argument(
        "--only",
        action="extend",
        nargs="+",
        choices=everything,
        metavar="NAME",
        help=f"the rows to run, of: {', '.join(everything)}",
    )
    arguments = parser.parse_args()
    chosen = [name for name in everything if name in (arguments.only or everything)]
    if rows := [name for name in chosen if name != SCREEN]:
        print_table(arguments.execgate.resolve() if arguments.execgate else build(), rows)
    if SCREEN in chosen:
        print("\n" + cargo("run", "-q", "--release", "-p", "execgate-screen", "--example", "bench"), end="")


if __name__ == "__main__":
    main()
