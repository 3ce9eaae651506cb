"""The rows that time review mode."""

import itertools

from benchmark.commands import Bench, Medians, Pace, Side, small_file

CHANGED_FILES = 10
DIFF = Pace(rounds=6, runs=20, warmup=3)
# Each of these requests lists every folder of the large tree.
FIRST = Pace(rounds=8)


def diff(bench: Bench) -> Medians:
    paths = " ".join(small_file(number)[0] for number in range(CHANGED_FILES))
    for tree in bench.large, bench.small:
        bench.call(
            bench.run("--mode", "review", "--session", "diff", "-c", f"echo more | tee -a {paths}"), tree
        )
    large, small = (
        [bench.execgate, "diff", "--session", "diff", "--workspace", str(tree)]
        for tree in (bench.large, bench.small)
    )
    return bench.compare(bench.base, DIFF, lambda: large, lambda: small)


def first_request(bench: Bench) -> Medians:
    names = (f"first-{number}" for number in itertools.count())

    def first(mode: str) -> Side:
        def side() -> list[str]:
            # A session that stays would watch every folder, and slow or starve the next.
            bench.stop()
            bench.call(bench.run("--", "true"), bench.small)
            return bench.run("--mode", mode, "--session", next(names), "-c", "touch f")

        return side

    return bench.compare(bench.large, FIRST, first("review"), first("auto"))
