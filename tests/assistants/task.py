"""One client's task. `run` starts this in a new network namespace."""

import ctypes
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from clients import CLIENTS
from model import LAST_WORDS, SHELL, Model

TIME_LIMIT = 300
# Neither the output nor the reason is in a command, so the model can only learn them from a result.
APPROVED, OUTPUT = "echo answer-$((6 * 7)) | tee approved.txt", "answer-42"
DENIED, REASON = "touch denied.txt", "that file is not wanted"
RUNS_COMMANDS = re.compile(r"bash|shell|command|stdin|terminal|monitor|repl$", re.IGNORECASE)


def raise_loopback():
    """Then gives up the capabilities that `unshare --keep-caps` lent for it."""
    set_flags, up, ambient, clear_all = 0x8914, 1, 47, 4
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, [ambient, clear_all, 0, 0, 0]))


class World:
    def __init__(self, base, name, program, binary):
        self.program, self.binary, self.log = program, binary, base / "client.log"
        self.model = Model([])
        self.launch = CLIENTS[name].launch(self.model.url)
        self.home, self.workspace = base / "home", base / "home/project"
        self.workspace.mkdir(parents=True)
        (base / "tmp").mkdir()
        self.env = {
            "PATH": f"{Path(shutil.which('node')).parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "TMPDIR": str(base / "tmp"),
            "EXECGATE_HOME": str(base / "execgate"),
        }
        for path, text in self.launch.files.items():
            (self.home / path).parent.mkdir(parents=True, exist_ok=True)
            (self.home / path).write_text(text)
        subprocess.run(["git", "init", "-q"], cwd=self.workspace, env=self.env, check=True)

    def execgate(self, *args):
        return subprocess.check_output(
            [self.binary, *args], cwd=self.workspace, env=self.env, text=True, timeout=TIME_LIMIT
        )

    def converse(self, commands, arguments=()):
        """Runs the client to its end as the operator. Returns the model's turns and the commands answered."""
        self.model.commands, answered = commands, []
        # The client must get this from its settings.
        env = {name: value for name, value in self.env.items() if name != "EXECGATE_HOME"}
        with self.log.open("w") as log:
            client = subprocess.Popen(
                [self.program, *self.launch.arguments, *arguments],
                cwd=self.workspace,
                env=env | self.launch.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            deadline = time.monotonic() + TIME_LIMIT
            while client.poll() is None:
                assert time.monotonic() < deadline, "the client did not finish"
                for card in json.loads(self.execgate("pending", "--json")) if commands else []:
                    self.answer(card)
                    answered.append(card["command"])
                time.sleep(0.1)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(client.pid, signal.SIGKILL)
        assert client.returncode == 0, f"the client exited with {client.returncode}"
        assert LAST_WORDS in self.log.read_text()
        return self.model.take_turns(), answered

    def answer(self, card):
        if card["command"] == APPROVED:
            assert not (self.workspace / "approved.txt").exists(), "it ran before its answer"
            self.execgate("approve", card["id"])
        else:
            self.execgate("deny", card["id"], "--reason", REASON)


def offered(turns):
    return {tool for turn in turns for tool in turn.tools}


def assert_as_installed(world, client):
    tools = offered(world.converse([], client.loosest)[0])
    assert client.shells <= tools and not any("execgate" in tool for tool in tools), tools


def assert_only_execgate_runs_commands(turns, client):
    tools = offered(turns)
    own = {tool for tool in tools if "execgate" not in tool}
    assert any(map(SHELL.search, tools)), f"execgate's shell is not among {tools}"
    assert not own & client.shells and not any(map(RUNS_COMMANDS.search, own)), f"a shell is among {own}"


def check(world, name):
    client = CLIENTS[name]
    assert_as_installed(world, client)
    world.execgate("setup", name, "--yes")

    turns, answered = world.converse([APPROVED, DENIED])
    assert_only_execgate_runs_commands(turns, client)
    results = max((turn.results for turn in turns), key=len)
    assert answered == [APPROVED, DENIED], (answered, results)
    assert (world.workspace / "approved.txt").read_text() == f"{OUTPUT}\n"
    assert not (world.workspace / "denied.txt").exists()
    assert len(results) == 2 and OUTPUT in results[0] and REASON in results[1], results
    if client.loosest:
        assert_only_execgate_runs_commands(world.converse([], client.loosest)[0], client)

    world.execgate("setup", name, "--undo", "--yes")
    assert json.loads(world.execgate("clients", "list", "--json")) == []
    assert_as_installed(world, client)


def main(name, program, binary):
    raise_loopback()
    # Not /tmp, which a jail replaces.
    with tempfile.TemporaryDirectory(prefix="execgate-", dir="/var/tmp", ignore_cleanup_errors=True) as base:
        world = World(Path(base).resolve(), name, program, binary)
        try:
            check(world, name)
        except BaseException:
            print(f"The client's last run printed:\n{world.log.read_text()}", file=sys.stderr)
            raise
        finally:
            world.execgate("stop")


if __name__ == "__main__":
    main(*sys.argv[1:])
