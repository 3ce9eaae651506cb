"""A reader who types the manual's examples into a small project, and answers their cards."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import termios
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from conftest import TIME_LIMIT
from pages import ROOT
from usage import commands

PROJECT = {
    "Makefile": ".PHONY: all test fix\nall test:\n\t@echo $@\nfix:\n\techo fixed >> README.md\n",
    "README.md": "A project.\n",
    "fix.py": "open('README.md', 'a').write('fixed\\n')\n",
    "key.pem": "the text of a key\n",
    "package.json": '{"scripts": {"dev": "python3 -m http.server 3000"}}\n',
    "setup.sh": "echo ready\n",
    "sign-release": '#!/bin/sh\ntest -n "$1"\n',
    "test": "#!/bin/sh\necho passed\n",
    "tool.py": "import sys\nprint(sys.argv[1])\n",
}
# An example runs unconfined, so it may start only these.
HARMLESS = {"execgate", "export", "cd", "cat", "tail"}
# What the reader types at the programs that need a terminal.
KEYS = {"execgate setup": b"y\n", "execgate console": b"q"}
# The pages leave `model` to the reader. Neither of these calls out.
MODELS = {
    "deepagents": "from langchain_core.language_models import ParrotFakeChatModel as M; model = M()",
    "smolagents": "from smolagents import Model; model = Model()",
}
# The client whose cards are left for an example to answer.
WAITING = "waiting"


class Reader:
    def __init__(self, world):
        self.world = world
        self.env = {**world.env, "PATH": f"{world.binary.parent}:{world.env['PATH']}", "TERM": "xterm"}
        self.env["PWD"] = str(world.workspace)
        # No grant for one of these covers the next.
        self.unasked = iter(["make", "git gc", "mkdir made", "touch touched"])
        for name, text in PROJECT.items():
            (world.workspace / name).write_text(text)
            (world.workspace / name).chmod(0o755 if text.startswith("#!") else 0o644)
        (world.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
        self.run(["sh", "-ec", "git init -q; git add .; git commit -qm start"])
        world.output("run", "--", "ls")

    def run(self, words, stdin=""):
        done = subprocess.run(
            words,
            cwd=self.env["PWD"],
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
        )
        assert done.returncode == 0, f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}"

    @contextmanager
    def approving(self):
        is_over = threading.Event()

        def approve():
            while not is_over.wait(0.05):
                for card in self.world.pending():
                    if card["client"] != WAITING:
                        # It can have been answered since it was listed.
                        self.world.cli("approve", card["id"])

        with ThreadPoolExecutor() as pool:
            approver = pool.submit(approve)
            try:
                yield
            finally:
                is_over.set()
                approver.result()

    def sh(self, block):
        for words in (words for line in block.lines for words in commands(line)):
            program = next((word for word in words if not re.match(r"\w+=", word)), None)
            assert program in {*HARMLESS, None}, f"{program} is not run here: mark the block"
            assert "--system" not in words, "the service is not run here: mark the block"
        for line in block.lines:
            if subject := re.match(r"execgate (\w+) [^#]*\bID\b", line):
                line = re.sub(r"\bID\b", self.id_for(subject[1]), line)
            keys = next((keys for start, keys in KEYS.items() if line.startswith(start)), None)
            if keys or "--follow" in line:
                self.on_terminal(line, keys)
            else:
                self.keeping_variables(line)

    def keeping_variables(self, line):
        """Runs a line, whose variables and folder the next one gets."""
        # `export` would hide the failure of a substitution.
        line = re.sub(r"\bexport (?=\w+=)", "", line)
        saved = self.world.outside / "environment"
        self.run(["bash", "-aeuo", "pipefail", "-c", f"{line}\ntest $? = 0\nenv -0 > {saved}"], "a value\n")
        self.env = dict(entry.split("=", 1) for entry in saved.read_text().split("\0")[:-1])

    def on_terminal(self, line, keys):
        """Types `keys` once the program has printed. With none, it must print and then still be running."""
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(ours, (40, 120))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        words = ["setsid", "--ctty", "bash", "-c", f"exec {line}"]
        process = subprocess.Popen(words, cwd=self.env["PWD"], env=self.env, **streams)
        shown = bytearray()

        def is_done():
            if select.select([ours], [], [], 0.1)[0]:
                shown.extend(os.read(ours, 65536))
                if keys:
                    os.write(ours, keys)
            return process.poll() is not None or (shown and not keys)

        try:
            self.world.wait_until(is_done)
            assert process.poll() == (0 if keys else None), f"{line}:\n{shown.decode(errors='replace')}"
        finally:
            process.kill()
            process.wait()
            os.close(ours)
            os.close(theirs)

    def id_for(self, subcommand):
        """What `ID` stands for after this subcommand."""
        if subcommand == "quarantine":
            self.world.output("run", "--yes", "-c", "echo true > .envrc")
        if subcommand in {"jobs", "grants", "quarantine"}:
            return json.loads(self.world.output(subcommand, "list", "--json"))[-1]["id"]
        held = self.world.cli("run", "--client", WAITING, "--wait", "0", "--json", "-c", next(self.unasked))
        return json.loads(held.stdout)["id"]

    def python(self, block):
        self.env["PYTHONPATH"] = str(ROOT / "shims/python")
        models = [code for framework, code in MODELS.items() if framework in block.text]
        self.run([sys.executable, "-c", "\n".join([*models, block.text])])

    def toml(self, block):
        # A policy names the host's files, such as its log's socket.
        self.world.policy(block.text.replace('"/', f'"{self.world.outside}/'))
        self.world.output("run", "--", "ls")
