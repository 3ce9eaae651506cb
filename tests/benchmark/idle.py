"""What a supervisor and its sessions cost while nothing runs."""

import json
import os
import time
from pathlib import Path

from benchmark.commands import TRUE, Bench

SESSIONS = 10
REST_SECONDS = 5


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(kin for file in lists for child in file.read_text().split() for kin in family(int(child)))]


def megabytes(supervisor: int) -> float:
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in family(supervisor))
    return sum(int(text.split("\nPss:")[1].split()[0]) for text in texts) * 1024 / 1e6


def nanoseconds(supervisor: int) -> dict[Path, int]:
    files = (file for pid in family(supervisor) for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return {file: int(file.read_text().split()[0]) for file in files}


def measure(bench: Bench) -> str:
    if os.geteuid() != 0:
        return "Only root can read the memory of a jail's first process, so the idle figures are left out."
    bench.call([bench.execgate, "socket"], bench.small)
    supervisor = json.loads(bench.call([bench.execgate, "status", "--json"], bench.small))["pid"]
    time.sleep(1)
    alone = megabytes(supervisor)
    for number in range(SESSIONS):
        for command in (["--", TRUE], ["--mode", "auto", "-c", "touch f"]):
            bench.call(bench.run("--session", f"idle-{number}", *command), bench.small)
    time.sleep(2)
    before = nanoseconds(supervisor)
    time.sleep(REST_SECONDS)
    busy = sum(spent - before.get(thread, 0) for thread, spent in nanoseconds(supervisor).items())
    session = (megabytes(supervisor) - alone) / SESSIONS
    bench.stop()
    return (
        f"Idle, the supervisor and its helpers hold {alone:.1f} MB (PSS; goal 20), and a session with both "
        f"its jails adds {session:.1f} MB (goal 3). With {SESSIONS} sessions they ran for "
        f"{busy / 1e6:.1f} ms in {REST_SECONDS} s."
    )
