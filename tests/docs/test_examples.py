"""The manual's examples run, and name only subcommands and options that exist."""

import json
import os
import re

import pytest
from pages import BLOCKS, PAGES, RUNNABLE, Block, name, prose
from reader import Reader
from usage import check_line, check_words


@pytest.fixture(autouse=True)
def is_isolated():
    assert os.statvfs("/etc").f_flag & os.ST_RDONLY, "start these tests with tests/docs/run"


def follow(world, block):
    reader = Reader(world)
    if block.language == "toml":
        return reader.toml(block)
    with reader.approving():
        return getattr(reader, block.language)(block)


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.runs], ids=lambda block: block.place)
def test_a_block_runs(world, block):
    follow(world, block)


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.place)
def test_a_block_is_well_formed_and_agrees_with_the_help(block):
    assert block.language in {*RUNNABLE, "console", "json", "text"}, "no test knows this language"
    match block.language:
        case "sh" | "console":
            for line in block.lines:
                check_line(line)
        case "json":
            value = json.loads(block.text)
            check_words([value.get("command", ""), *value.get("args", [])])
        case "python":
            compile(block.text, block.place, "exec")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_in_prose_agree_with_the_help(page):
    text = prose(page)
    assert "```" not in text and "<!-- not run" not in text, "a fence or a marker is malformed"
    for span in re.findall(r"`([^`]+)`", text):
        if span.startswith("execgate "):
            check_line(span)


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "execgate run -c 'exit 3' | cat", "exited with 3"),
        ("sh", "cd . && export TOKEN=$(execgate pair) && cd .", "exited with 1"),
        ("sh", "execgate setup nobody", "invalid value"),
        ("sh", "execgate status; touch f", "mark the block"),
        ("python", "from execgate import Nothing", "ImportError"),
        ("toml", "no_such_key = 1", "no_such_key"),
    ],
)
def test_control_a_wrong_block_fails(world, language, text, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(world, Block("control", language, text, None))


@pytest.mark.parametrize("line", ["execgate ledger lost", "x=$(ssh host execgate run --allow -- ls)"])
def test_control_a_wrong_line_disagrees_with_the_help(line):
    with pytest.raises(AssertionError, match="has no"):
        check_line(line)
