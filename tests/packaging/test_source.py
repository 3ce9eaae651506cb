"""`cargo install` from a git URL, and the wheel."""

import os
import shutil
from pathlib import Path

from conftest import BINARY, ROOT
from machine import MAIN_JOB, output

# Cargo names its clone after this, and builds less the next time if it stays the same.
REPOSITORY = ROOT / "target/execgate-packaging-test"
SNIPPET = """
import execgate, importlib.resources, sys
assert execgate.__file__.startswith(sys.prefix)
assert importlib.resources.files("execgate").joinpath("py.typed").is_file()
with execgate.Client(".") as client:
    client.run("echo hello > greeting").check()
    assert client.run("cat ../secret").exit_code == 1
    print(client.python("open('greeting').read().upper()").stdout)
"""


def remove_repository():
    cargo = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    for folder in [REPOSITORY, *cargo.glob(f"git/*/{REPOSITORY.name}-*")]:
        shutil.rmtree(folder, ignore_errors=True)


def test_cargo_installs_from_git(world, tmp_path):
    # A repository of the files as they are now, since the checkout may be shallow or have changes.
    git = [
        "git",
        f"--git-dir={REPOSITORY}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@a",
    ]
    # The build folder has the dependencies already. The target folder would lose its binaries to these.
    env = {**os.environ, "CARGO_BUILD_BUILD_DIR": str(ROOT / "target"), "CARGO_INCREMENTAL": "0"}
    try:
        output("git", "init", "--bare", REPOSITORY)
        output(*git, "add", "--all", cwd=ROOT)
        output(*git, "commit", "--no-gpg-sign", "--message", "All")
        places = ["--root", world.outside, "--target-dir", tmp_path]
        output(
            "cargo",
            "install",
            "--locked",
            "--debug",
            *places,
            "--git",
            REPOSITORY.as_uri(),
            "execgate",
            env=env,
        )
    finally:
        remove_repository()

    assert sorted(file.name for file in (world.outside / "bin").iterdir()) == ["execgate", "execgated"]
    env = {**world.env, "PATH": f"{world.outside}/bin:{world.env['PATH']}"}
    assert "the main job is done" in output("bash", "-c", MAIN_JOB, cwd=world.workspace, env=env)


def test_the_wheel_works_in_a_new_environment(world):
    pip = [ROOT / "target/test-venv/bin/pip", "--disable-pip-version-check"]
    output(*pip, "wheel", "--no-deps", "--wheel-dir", world.outside, ROOT / "shims/python")
    [wheel] = world.outside.glob("execgate-*-py3-none-any.whl")
    assert wheel.name.split("-")[1] == world.output("--version").split()[1]
    python = world.outside / "venv/bin/python"
    output("/usr/bin/python3", "-m", "venv", "--without-pip", world.outside / "venv")
    output(*pip, "--python", python, "install", "--no-index", wheel)

    (world.home / "secret").write_text("canary")
    world.policy('mode = "auto"\n')
    env = {**world.env, "PATH": f"{BINARY.parent}:{world.env['PATH']}"}
    assert "HELLO" in output(python, "-I", "-c", SNIPPET, cwd=world.workspace, env=env)
    assert "greeting" in world.output("ledger", "list")
