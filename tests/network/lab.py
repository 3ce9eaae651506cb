"""A small internet: execgate in the namespace that `run` made, and mock hosts in a second one.

The proxy refuses its own machine's addresses, so the hosts are behind a veth pair.
"""

import ctypes
import json
import os
import resource
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import mocks
import pytest
from conftest import TIME_LIMIT

HERE = Path(__file__).resolve().parent
CLONE_NEWNET = 0x40000000
CLEAR_AMBIENT_CAPABILITIES = [47, 4, 0, 0, 0]
LIBC = ctypes.CDLL(None, use_errno=True)
CURL = "curl -fsS --max-time 50"
# What curl exits with when its connection is closed or reset in the middle of a body.
CUT = {18, 56}


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Lab:
    # The guard must take these for public addresses.
    NEAR, FAR = "192.175.48.10", "192.175.48.20"

    def __init__(self, folder):
        self.files, self.authority = folder / "files", folder / "ca.pem"
        self.files.mkdir()
        self.forget()
        # A namespace belongs to a thread, and outlives it in the sockets that were made there.
        with ThreadPoolExecutor(1) as thread:
            far = thread.submit(self.far_side, mocks.certify(folder)).result()
        ip("link set lo up", f"address add {self.NEAR}/24 dev near", "link set near up")
        resolver = socketserver.UDPServer(("127.0.0.1", 53), mocks.Resolver)
        for server in [*far, resolver, mocks.Server(("", 80), mocks.Web)]:
            server.lab = self
            threading.Thread(target=server.serve_forever, daemon=True).start()

    def far_side(self, tls):
        assert LIBC.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        pair = f"link add name far type veth peer name near netns {os.getpid()}"
        ip(pair, f"address add {self.FAR}/24 dev far", "link set far up")
        secure = mocks.Server((self.FAR, 443), mocks.Web)
        secure.tls = tls
        plain = [mocks.Server((self.FAR, port), mocks.Web) for port in (80, 8080)]
        return [secure, *plain, mocks.Server((self.FAR, 3128), mocks.Upstream)]

    def forget(self):
        self.lookups, self.answers, self.seen = [], {}, []
        self.crowd = threading.Barrier(mocks.CROWD, timeout=TIME_LIMIT)

    def hosts(self):
        return {request.host for request in self.seen}


class Net:
    """A world that trusts the lab's authority."""

    def __init__(self, world, lab):
        self.world, self.lab = world, lab
        self.policy("")

    def policy(self, text):
        self.world.policy(f'network.certificates = "{self.lab.authority}"\n{text}\n')

    @contextmanager
    def started(self, script, *options):
        """Yields a function that waits for the request's report."""
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(self.world.cli, "run", "--json", "--yes", *options, "-c", script)
            yield lambda: json.loads(done.result().stdout)

    def run(self, script, *options):
        with self.started(script, *options) as report:
            return report()

    def output(self, script, *options):
        report = self.run(script, *options)
        assert report["exit_code"] == 0, json.dumps(report, indent=1)
        return report["stdout"].strip()

    def refused(self, script, *options):
        """The hints of a request that must fail at its door."""
        report = self.run(script, *options)
        hints = [hint for hint in report["hints"] if hint["rule"] == "connection-refused"]
        assert report["exit_code"] != 0 and hints, json.dumps(report, indent=1)
        return hints

    def listing(self, *arguments):
        return json.loads(self.world.output(*arguments, "--json"))

    def connections(self, count):
        """The ledger's rows of connections, once so many are over."""

        def over():
            rows = self.listing("ledger", "list", "--limit", "1000")
            rows = [row for row in rows if row["kind"] == "connection" and row["status"] != "open"]
            return len(rows) >= count and rows

        return self.world.wait_until(over)

    def await_file(self, name):
        path = self.world.workspace / name
        self.world.wait_until(lambda: path.exists() and path.stat().st_size)


def after(name):
    """A script that waits for a file."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


def rights(hints):
    return [hint.get("right") for hint in hints]


@pytest.fixture(scope="session")
def internet(tmp_path_factory):
    if not Path("/etc/resolv.conf").samefile(HERE / "etc/resolv.conf"):
        pytest.exit("these tests change the network: start them with tests/network/run", 2)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    lab = Lab(tmp_path_factory.mktemp("lab"))
    LIBC.prctl(*map(ctypes.c_ulong, CLEAR_AMBIENT_CAPABILITIES))
    return lab


@pytest.fixture
def lab(internet):
    internet.forget()
    return internet


@pytest.fixture
def net(lab, world):
    return Net(world, lab)
