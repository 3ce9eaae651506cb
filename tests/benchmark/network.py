"""The row that times a download through a tunnel."""

import json
import re
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmark.commands import Bench, Medians, Pace

SIZE = 1 << 30
DOWNLOAD = Pace(rounds=8)
BLOCK = bytes(1 << 20)


def proxy_peak_kib(bench: Bench) -> int:
    supervisor = json.loads(bench.call([bench.execgate, "status", "--json"], bench.base))["pid"]
    for children in Path(f"/proc/{supervisor}/task").glob("*/children"):
        for child in children.read_text().split():
            status = Path(f"/proc/{child}/status").read_text()
            if peak := re.match(r"Name:\texecgate-proxy\n.*VmHWM:\s*(\d+)", status, re.DOTALL):
                return int(peak[1])
    sys.exit("the proxy is not running")


def tunnel(bench: Bench) -> Medians:
    """Time curl against Python's `http.server`, which serves a file on the loopback."""
    folder = bench.base / "served"
    folder.mkdir()
    with (folder / "large").open("wb") as large:
        large.writelines(BLOCK for _ in range(SIZE // len(BLOCK)))
    bench.call(["sync", "large"], folder)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = str(server.server_port)
        direct = ["curl", "-fsS", "-o", "/dev/null", f"http://127.0.0.1:{port}/large"]
        asked = bench.run("--yes", "--allow-port", port)
        # A job's door keeps one proxy alive through all the rounds.
        bench.call([*asked, "--background", "--", "sleep", "3600"], bench.small)
        idle = proxy_peak_kib(bench)
        ours = [*asked, "--", *direct, "--proxytunnel", "--noproxy", ""]
        medians = bench.compare(bench.small, DOWNLOAD, lambda: ours, lambda: direct)
        server.shutdown()
    (folder / "large").unlink()
    bench.notes.append(f"The proxy's peak memory: {idle:,} KiB idle, {proxy_peak_kib(bench):,} KiB after.")
    return medians
