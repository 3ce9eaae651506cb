"""The throwaway home, and the rows that time a whole process."""

import io
import itertools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

LARGE_FILES = 300_000
ARCHIVE_FILES = 10_000
FILES_PER_FOLDER = 100
C_FILES = 24
SOURCE_BYTES = 20_000
BUBBLEWRAP = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-all"]
TRUE = "/usr/bin/true"


@dataclass(frozen=True)
class Pace:
    """The two sides take turns for `rounds`, so that drift in the machine's speed hits both."""

    rounds: int
    runs: int = 1
    warmup: int = 0
    output: str = "null"


WARM = Pace(rounds=6, runs=100, warmup=20)
COLD = Pace(rounds=30)
# With /dev/null as its output, grep stops at the first match.
JOB = Pace(rounds=8, output="pipe")

# A side prepares its turn, untimed, and returns the command to time.
Side = Callable[[], list[str]]
Medians = tuple[float, float]


def small_file(number: int) -> tuple[str, bytes]:
    """Return the path and content of one file in a generated tree."""
    folder = number // FILES_PER_FOLDER
    return f"p{folder // 50}/m{folder % 50}/f{number}.txt", f"line of file {number}\n".encode() * 10


class Bench:
    """A throwaway home, whose workspaces are made when a row first needs them."""

    def __init__(self, execgate: Path, base: Path) -> None:
        self.execgate = str(execgate)
        self.base = base
        self.home = base / "home"
        self.home.mkdir()
        # Figures that are not times, to print below the table.
        self.notes: list[str] = []
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "EXECGATE_HOME": str(base / "execgate"),
        }

    def call(self, argv: list[str], cwd: Path) -> bytes:
        done = subprocess.run(
            argv, cwd=cwd, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"{shlex.join(argv)} failed in {cwd}:\n{done.stderr.decode(errors='replace')}")
        return done.stdout

    def pair(self, cwd: Path) -> str:
        name = f"bench-{os.urandom(4).hex()}"
        return self.call([self.execgate, "pair", name, "--mode", "auto"], cwd).decode().strip()

    def stop(self) -> None:
        self.call([self.execgate, "stop"], self.base)

    def workspace(self, name: str, files: int = 0) -> Path:
        root = self.home / name
        self.call(["git", "init", "-q", str(root)], self.base)
        for number in range(files):
            path, content = small_file(number)
            if number % FILES_PER_FOLDER == 0:
                (root / path).parent.mkdir(parents=True)
            (root / path).write_bytes(content)
        # Otherwise the write-back of these files lands in someone's timing.
        self.call(["sync", "--file-system", "."], root)
        return root

    @cached_property
    def small(self) -> Path:
        return self.workspace("small", FILES_PER_FOLDER)

    @cached_property
    def large(self) -> Path:
        return self.workspace("large", LARGE_FILES)

    def run(self, *arguments: str) -> list[str]:
        return [self.execgate, "run", *arguments]

    def time(self, argv: list[str], cwd: Path, pace: Pace) -> list[float]:
        report = self.base / "times.json"
        options = [f"--runs={pace.runs}", f"--warmup={pace.warmup}", f"--output={pace.output}"]
        hyperfine = shutil.which("hyperfine") or "hyperfine"
        self.call([hyperfine, "-N", *options, f"--export-json={report}", shlex.join(argv)], cwd)
        return [float(seconds) for seconds in json.loads(report.read_text())["results"][0]["times"]]

    def compare(self, cwd: Path, pace: Pace, ours: Side, theirs: Side) -> Medians:
        turns: list[tuple[Side, list[float]]] = [(ours, []), (theirs, [])]
        # One untimed turn starts the session, and shows a failure's message, which hyperfine hides.
        for side, _ in turns:
            self.call(["bash", "-c", '"$@" > >(cat > /dev/null)', "bash", *side()], cwd)
        for number in range(pace.rounds):
            for side, times in reversed(turns) if number % 2 else turns:
                times += self.time(side(), cwd, pace)
        return statistics.median(turns[0][1]), statistics.median(turns[1][1])

    def warm_true(self, cwd: Path) -> Medians:
        return self.compare(cwd, WARM, lambda: self.run("--", TRUE), lambda: [*BUBBLEWRAP, TRUE])

    def warm_touch(self, cwd: Path) -> Medians:
        theirs = [*BUBBLEWRAP, "--bind", str(cwd), str(cwd), "bash", "-c", "touch f"]
        return self.compare(cwd, WARM, lambda: self.run("--mode", "auto", "-c", "touch f"), lambda: theirs)

    def shim(self, cwd: Path) -> Medians:
        folder = self.base / f"shims-{cwd.name}"
        self.call([self.execgate, "shim", str(folder), "--name", folder.name, "--mode", "auto"], cwd)
        theirs = [*BUBBLEWRAP, "--bind", str(cwd), str(cwd), "bash", "-c", "touch f"]
        return self.compare(cwd, WARM, lambda: [str(folder / "bash"), "-c", "touch f"], lambda: theirs)

    def new_session(self, cwd: Path) -> Medians:
        names = (f"session-{number}" for number in itertools.count())
        return self.compare(
            cwd,
            COLD,
            lambda: self.run("--session", next(names), "--", TRUE),
            lambda: [*BUBBLEWRAP, TRUE],
        )

    def first_ever(self) -> Medians:
        def from_nothing() -> list[str]:
            self.stop()
            self.env["EXECGATE_HOME"] = f"{tempfile.mkdtemp(dir=self.base)}/execgate"
            return self.run("--", TRUE)

        return self.compare(self.small, COLD, from_nothing, lambda: [*BUBBLEWRAP, TRUE])

    def job(self, cwd: Path, script: str, reset: str = ":") -> Medians:
        def after_reset(*argv: str) -> Side:
            def side() -> list[str]:
                self.call(["bash", "-c", reset], cwd)
                return list(argv)

            return side

        ours = after_reset(*self.run("--mode", "auto", "-c", script))
        return self.compare(cwd, JOB, ours, after_reset("bash", "-c", script))

    def search(self) -> Medians:
        return self.job(self.large, f"grep -r 'file {LARGE_FILES - 1}$' .")

    @cached_property
    def sources(self) -> Path:
        root = self.workspace("sources")
        for path, content in map(small_file, range(ARCHIVE_FILES)):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes((content * 200)[:SOURCE_BYTES])
        return root

    def checksum(self) -> Medians:
        return self.job(self.sources, "find . -name '*.txt' -exec sha256sum {} +")

    def search_sources(self) -> Medians:
        return self.job(self.sources, "grep -rE 'line of (folder|link) [0-9]+' . || true")

    def compile(self) -> Medians:
        root = self.workspace("compile")
        body = "(const char *s) { long h = 0; while (*s) h = h * %d + strlen(s++); return h; }\n"
        for unit in range(C_FILES):
            functions = (f"long f{unit}_{number}{body % number}" for number in range(60))
            (root / f"unit{unit}.c").write_text("#include <string.h>\n" + "".join(functions))
        (root / "main.c").write_text("int main(void) { return 0; }\n")
        (root / "Makefile").write_text("CFLAGS = -O2\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n")
        return self.job(root, f"make -s -j{len(os.sched_getaffinity(0))}", reset="rm -f main *.o")

    def test_suite(self) -> Medians:
        return self.job(self.small, "/usr/bin/python3 -m test -q test_json test_glob test_pathlib test_csv")

    def unpack(self) -> Medians:
        root = self.workspace("unpack")
        with tarfile.open(root / "files.tar", "w") as archive:
            for path, content in map(small_file, range(ARCHIVE_FILES)):
                member = tarfile.TarInfo(path)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return self.job(root, "tar -C out -xf files.tar", reset="rm -rf out && mkdir out && sync -f .")

    def output(self) -> Medians:
        source = "head -c 1G /dev/zero"
        ours = self.run("--mode", "auto", "-c", source)
        return self.compare(self.small, JOB, lambda: ours, lambda: ["bash", "-c", f"{source} | cat"])
