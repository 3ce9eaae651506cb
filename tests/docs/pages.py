"""The manual's pages, as prose and fenced blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RUNNABLE = {"sh", "python", "toml"}
FENCE = re.compile(r"^(?:<!-- not run: ([^\n]+) -->\n+)? *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    place: str
    language: str
    text: str
    why_not_run: str | None

    @property
    def runs(self):
        return self.language in RUNNABLE and not self.why_not_run

    @property
    def lines(self):
        """The commands of a shell block, or of a transcript."""
        lines = [line.strip() for line in self.text.replace("\\\n", " ").splitlines()]
        if self.language == "console":
            return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        return [line for line in lines if line and not line.startswith("#")]


def name(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCE.sub("", page.read_text())


def blocks(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        reason, language, body = found.groups()
        line = text.count("\n", 0, found.start(3))
        yield Block(f"{name(page)}:{line}", language, body, reason)


BLOCKS = [block for page in PAGES for block in blocks(page)]


def pytest_terminal_summary(terminalreporter):
    checked = [block for block in BLOCKS if block.language in RUNNABLE and not block.runs]
    terminalreporter.section(f"{sum(block.runs for block in BLOCKS)} blocks run, {len(checked)} only checked")
    for block in checked:
        terminalreporter.line(f"{block.place}: {block.why_not_run}")
