"""Other sandboxes, where they are installed: `cargo install sandlock-cli nono-cli`."""

import shutil

from benchmark.commands import TRUE, WARM, Bench, Medians

# Each may read the system and write the workspace, and has no network.
COMMANDS = {
    "sandlock": ["run", "-r", "/usr", "-r", "/lib", "-r", "/lib64", "-r", "/etc", "-w", ".", "--"],
    "nono": ["run", "--silent", "--allow", ".", "--block-net", "--"],
}


def warm_true(name: str, bench: Bench) -> Medians:
    theirs = [shutil.which(name) or name, *COMMANDS[name], TRUE]
    return bench.compare(bench.small, WARM, lambda: bench.run("--", TRUE), lambda: theirs)
