#!/usr/bin/env python3
"""Run CPython's own tests inside and outside the jail as an ordinary user, and compare each result.

Needs Debian's libpython3.11-testsuite. Exits with 1 on a difference that docs/jail.md does not list.
"""

import argparse
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

MODULES = """
    os posix shutil pathlib tempfile fileio io glob stat fcntl mmap tarfile pty openpty resource
    subprocess fork1 wait3 wait4 popen multiprocessing_fork signal eintr threadsignals
    threading thread threading_local socket select selectors poll epoll asyncio
"""
LISTED = {
    "test.test_resource.ResourceTest.test_setrusage_refcount": "limits.cpu_seconds cannot be raised",
}


def results(side, binary, modules):
    """Map each test's name to `ok`, `skipped`, `failure` or `error`."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        base = Path(folder)
        workspace = base / "home" / "project"
        workspace.mkdir(parents=True)
        execgate = shutil.copy(binary, base)
        shutil.copy(binary.with_name("execgated"), base)
        identity = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (base, workspace.parent, workspace):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": f"{base}/home",
            "LANG": "C.UTF-8",
            "EXECGATE_HOME": f"{base}/own",
        }

        def call(*argv):
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            subprocess.run(
                argv, cwd=workspace, env=env, check=False, start_new_session=True, **quiet, **identity
            )

        # A shell starts a background job with SIGINT ignored, which the tests outside would inherit.
        wrapper = [execgate, "run", "--yes", "--"] if side == "inside" else ["env", "--default-signal"]
        options = ["-j4", "--timeout", "500", "--tempdir", str(workspace), "--junit-xml", "results.xml"]
        try:
            call(*wrapper, "python3.11", "-m", "test", *options, *(f"test_{name}" for name in modules))
        finally:
            call(execgate, "stop")
        cases = ElementTree.parse(workspace / "results.xml").iter("testcase")
        bad = ("skipped", "failure", "error")
        return {
            str(case.get("name")): next((part.tag for part in case if part.tag in bad), "ok")
            for case in cases
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--execgate", type=Path, default=Path("target/release/execgate"))
    parser.add_argument("modules", nargs="*", default=MODULES.split(), help="without the test_ prefix")
    args = parser.parse_args()
    with ThreadPoolExecutor() as pool:
        inside, outside = pool.map(
            lambda side: results(side, args.execgate, args.modules), ("inside", "outside")
        )
    names = sorted(inside.keys() | outside.keys())
    different = [name for name in names if inside.get(name) != outside.get(name)]
    for name in different:
        reason = LISTED.get(name, "NOT LISTED")
        print(f"{name}: {inside.get(name)} inside, {outside.get(name)} outside ({reason})")
    unlisted = [name for name in different if name not in LISTED]
    print(f"{len(names)} tests, {len(different)} different, {len(unlisted)} of those not listed")
    return int(bool(unlisted) or "ok" not in inside.values())


if __name__ == "__main__":
    sys.exit(main())
