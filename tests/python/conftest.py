"""A throwaway home, workspace and supervisor for one test."""

import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import execgate
import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("EXECGATE_BINARY") or ROOT / "target/debug/execgate").absolute()
TIME_LIMIT = 60


class World:
    def __init__(self, base):
        self.home = base / "home"
        self.workspace = self.home / "project"
        self.outside = base / "outside"
        self.binary = BINARY
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "EXECGATE_HOME": str(base / "execgate"),
        }
        self.workspace.mkdir(parents=True)
        self.outside.mkdir()

    def cli(self, *args):
        """Runs `execgate` in the workspace to its end. Its output is text."""
        return subprocess.run(
            [self.binary, *args],
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
        )

    def output(self, *args):
        """What `execgate` prints. The test fails unless it succeeds."""
        done = self.cli(*args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def policy(self, text):
        folder = Path(self.env["EXECGATE_HOME"])
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "config.toml").write_text(text)

    def pair(self, name, *options):
        """A new client's token."""
        return self.output("pair", name, *options).strip()

    def pending(self):
        return json.loads(self.output("pending", "--json"))

    def first_card(self):
        """Waits until a request waits for the operator."""
        return self.wait_until(self.pending)[0]

    def client(self, kind=execgate.Client, **options):
        return kind(self.workspace, **{"env": self.env, "binary": self.binary, **options})

    @contextmanager
    def operator(self, *answers):
        """Gives the next cards these answers, `approve` or `deny`. Yields a list that collects them."""
        cards = []

        def answer_all():
            for answer in answers:
                cards.append(self.first_card())
                self.output(answer, cards[-1]["id"], *(["--reason", "not today"] if answer == "deny" else []))

        with ThreadPoolExecutor() as pool:
            answered = pool.submit(answer_all)
            yield cards
            answered.result()

    @staticmethod
    def wait_until(condition):
        """Polls until `condition` returns something true, and returns that."""
        deadline = time.monotonic() + TIME_LIMIT
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting for {condition}"
            time.sleep(0.02)
        return value


@pytest.fixture
def world():
    assert BINARY.is_file(), f"{BINARY} is missing: run `cargo build --workspace`"
    # Not /tmp, which a jail replaces.
    with tempfile.TemporaryDirectory(prefix="execgate-", dir="/var/tmp") as base:
        world = World(Path(base).resolve())
        yield world
        world.output("stop")


@pytest.fixture
def client(world):
    """A paired client that asks nobody about ordinary commands."""
    world.policy('mode = "auto"\n')
    with world.client(token=world.pair("sdk", "--mode", "auto")) as client:
        yield client
