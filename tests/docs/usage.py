"""Holds the manual's command lines against `execgate --help`."""

import re
import shlex
import subprocess
from functools import cache
from itertools import takewhile

from conftest import BINARY, TIME_LIMIT

SEPARATORS = {"|", "||", "&", "&&", ";", "(", ")"}


def commands(line):
    """The words of each command on a shell line."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = iter(lexer)
    for first in words:
        if first not in SEPARATORS:
            yield [first, *takewhile(lambda word: word not in SEPARATORS, words)]


@cache
def offered(*path):
    """The subcommands and the options that a subcommand's help lists."""
    text = subprocess.check_output([BINARY, *path, "--help"], env={}, text=True, timeout=TIME_LIMIT)
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    options = re.findall(r"^ {2,6}(?:(-\w),? ?)?(--[\w-]+)?", text, re.MULTILINE)
    return re.findall(r"^  (\w\S*)", listing, re.MULTILINE), {name for pair in options for name in pair}


def check_arguments(arguments):
    path = []
    for word in takewhile(lambda word: word != "--", arguments):
        subcommands, options = offered(*path)
        if word.startswith("-"):
            assert word.partition("=")[0] in options, f"execgate {' '.join(path)} has no {word}"
        elif subcommands and word != "…":
            assert word in subcommands, f"execgate {' '.join(path)} has no {word}"
            path.append(word)


def check_words(words):
    """Checks what follows `execgate`, also behind a wrapper such as ssh."""
    for index, word in enumerate(words):
        if word == "execgate" or (index == 0 and re.fullmatch(r"[^=]*/execgate", word)):
            return check_arguments(words[index + 1 :])
    return None


def check_line(line):
    for words in commands(line):
        check_words(words)
