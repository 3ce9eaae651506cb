"""What a door lets through, how it is recorded, and how it holds up."""

import errno
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import execgate
import pytest
from conftest import TIME_LIMIT
from lab import CURL, CUT, after, rights
from mocks import CROWD

A = ["--allow-host", "a.example.com"]
HELLO = f"{CURL} https://a.example.com/hello"
CROWD_CLIENT = f"""
from http.client import HTTPConnection
from os import environ

def ask():
    connection = HTTPConnection(environ["https_proxy"].removeprefix("http://"))
    connection.set_tunnel("a.example.com", 80)
    connection.request("GET", "/crowd")
    return connection

print([connection.getresponse().read() for connection in [ask() for _ in range({CROWD})]].count(b"hello"))
"""


def test_with_no_door_the_hint_names_the_host_that_opens_one(net, lab):
    assert rights(net.run(HELLO)["hints"]) == [" ".join(A)]
    assert (lab.seen, lab.lookups) == ([], [])
    assert net.output(HELLO, *A) == "hello"


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("A.Example.com.", "a.example.com", ["b.a.example.com", "aa.example.com", "a.example.com:8080"]),
        ("*.example.com", "b.a.example.com", ["example.com", "badexample.com", "a.example.com.example.net"]),
        ("a.example.com:8080", "a.example.com:8080", ["a.example.com"]),
    ],
)
def test_whole_labels_and_the_port_are_matched_before_any_lookup(net, lab, rule, allowed, refused):
    script = "; ".join(f"{CURL} http://{host}/hello" for host in refused)
    assert rights(net.refused(script, "--allow-host", rule)) == [f"--allow-host {host}" for host in refused]
    assert (lab.seen, lab.lookups) == ([], [])
    assert net.output(f"{CURL} http://{allowed}/hello", "--allow-host", rule) == "hello"
    assert set(lab.lookups) == {allowed.partition(":")[0]}


def test_a_jail_with_a_door_has_no_dns_and_no_route(net, lab):
    for script in ["getent hosts a.example.com", f"{CURL} --noproxy '*' http://{lab.FAR}/hello"]:
        assert net.run(script, *A, "--allow-host", lab.FAR)["exit_code"] in (2, 7)
    assert (lab.seen, lab.lookups) == ([], [])
    assert net.output(f"{CURL} http://{lab.FAR}/hello", "--allow-host", lab.FAR) == "hello"


def test_a_name_whose_answer_changes_gains_nothing(net, lab):
    lab.answers["a.example.com"] = [lab.FAR, "127.0.0.1"]
    script = f"{CURL} http://a.example.com/hello"
    report = net.run(f"{script}; {script}", *A)
    assert (report["stdout"], rights(report["hints"])) == ("hello", ["--allow-port 80"])
    assert [request.address for request in lab.seen] == [lab.FAR]


@pytest.mark.parametrize("own", ["loopback", "interface"])
def test_a_name_that_leads_to_this_machine_needs_that_very_right(net, lab, own):
    address, right = {
        "loopback": ("127.0.0.1", "--allow-port 80"),
        "interface": (lab.NEAR, f"--allow-host {lab.NEAR}"),
    }[own]
    lab.answers["a.example.com"] = [address]
    script = f"{CURL} http://a.example.com/hello"
    assert rights(net.refused(script, *A)) == [right]
    assert lab.seen == []
    assert net.output(script, *A, *right.split()) == "hello"
    assert [request.address for request in lab.seen] == [address]


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "0.0.0.0", "[::]", "[::ffff:127.0.0.1]"])
def test_the_loopback_is_a_port_and_never_a_host(net, lab, world, host):
    assert "--allow-port" in net.run("true", "--allow-host", f"{host}:80")["reason"]
    net.policy("profiles.default.ask_hosts = true")
    assert rights(net.refused(f"{CURL} --noproxy '' 'http://{host}/hello'")) == ["--allow-port 80"]
    assert lab.seen == []


def test_a_tunnel_to_one_host_takes_no_tls_for_another(net, lab):
    script = f"{CURL} --connect-to ::a.example.com: https://%s.example.com/hello"
    assert "names another server" in net.refused(script % "b", *A)[0]["message"]
    assert lab.seen == []
    assert net.output(script % "a", *A) == "hello"


def test_a_job_cannot_use_a_later_requests_host(net, lab, world):
    job = f"{after('begun')}; {HELLO} > got; {CURL} https://b.example.com/hello >> got; touch ended"
    net.run(job, "--background", "--allow-host", "b.example.com")
    assert net.output(f"touch begun; {after('ended')}; {HELLO}", *A) == "hello"
    assert (world.workspace / "got").read_text() == "hello"
    assert [request.host for request in lab.seen] == ["b.example.com", "a.example.com"]


def test_a_profile_opens_its_hosts_unasked_until_the_air_gap(net, lab, world):
    hosts = 'mode = "auto"\nprofiles.default.hosts = ["a.example.com"]'
    net.policy(hosts)
    assert world.output("run", "--wait", "0", *A, "-c", HELLO) == "hello"
    with net.started(f"{CURL} -N https://a.example.com/endless > got") as report:
        net.await_file("got")
        net.policy(f"airgap = true\n{hosts}")
        assert report()["exit_code"] in CUT
    lab.forget()
    assert [hint["rule"] for hint in net.run(HELLO)["hints"]] == ["air-gap"]
    assert net.run(HELLO, *A)["status"] == "blocked"
    assert (lab.seen, lab.lookups) == ([], [])


def test_the_air_gap_closes_a_published_port(net, world):
    server = "import socket, time; s = socket.create_server(('127.0.0.1', 3000)); c = s.accept()[0]"
    script = f"""python3 -c "{server}; c.send(b'!'); time.sleep(600)" """
    job = net.run(script, "--background")["id"]
    address = ("127.0.0.1", int(world.output("jobs", "publish", job, "3000", "--on", "0").rpartition(":")[2]))

    def greeted():
        visitor = socket.create_connection(address, TIME_LIMIT)
        with suppress(ConnectionResetError):
            if visitor.recv(1):
                return visitor
        visitor.close()
        return None

    with world.wait_until(greeted) as visitor, suppress(ConnectionResetError):
        net.policy("airgap = true")
        assert visitor.recv(1) == b""

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(address) == errno.ECONNREFUSED

    world.wait_until(is_closed)
    assert [it["id"] for it in net.listing("jobs", "list")] == [job]


def test_a_paired_client_asks_for_a_host(net, world):
    with (
        world.client(token=world.pair("sdk", "--rights", "host")) as client,
        world.operator("approve") as cards,
    ):
        result = client.run(HELLO, rights=execgate.Rights(hosts=["a.example.com"]))
    assert (result.stdout, cards[0]["rights"]["hosts"]) == ("hello", ["a.example.com"])


def test_every_connection_is_in_the_ledger_with_its_bytes(net, lab, world):
    (lab.files / "large").write_bytes(bytes(3_000_000))
    sizes = "-o /dev/null -w '%{size_request} %{size_header} %{size_download}'"
    socks = "--proxy socks5h://${https_proxy#http://}"
    rest = f"{CURL} https://b.example.com; {CURL} http://a.example.com:81"
    script = f"{CURL} {socks} {sizes} http://a.example.com/large; {rest}"
    report = net.run(script, *A, "--allow-host", "a.example.com:81")
    sent, head, body = map(int, report["stdout"].split())
    fields = ["request", "host", "port", "status", "sent", "received"]
    assert [[row[name] for name in fields] for row in net.connections(3)] == [
        [report["id"], "a.example.com", 80, "closed", sent, head + body],
        [report["id"], "b.example.com", 443, "refused", 0, 0],
        [report["id"], "a.example.com", 81, "failed", 0, 0],
    ]
    world.output("ledger", "verify")


def test_500_connections_are_served_at_once(net, world):
    """The host answers none until all have asked."""
    (world.workspace / "crowd.py").write_text(CROWD_CLIENT)
    assert net.output("python3 crowd.py", *A) == str(CROWD)
    assert [row["status"] for row in net.connections(CROWD)] == ["closed"] * CROWD


def kill_the_proxy(net):
    tasks = Path(f"/proc/{net.listing('status')['pid']}/task")
    children = [pid for task in tasks.iterdir() for pid in (task / "children").read_text().split()]
    [proxy] = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "execgate-proxy\n"]
    os.kill(int(proxy), signal.SIGKILL)


def test_a_door_outlives_a_killed_proxy(net):
    with net.started(f"{CURL} -N https://a.example.com/endless > got; {HELLO}", *A) as report:
        net.await_file("got")
        kill_the_proxy(net)
        assert report()["stdout"] == "hello"
    assert [row["status"] for row in net.connections(2)] == ["unknown", "closed"]


@pytest.mark.parametrize("source", ["policy", "environment"])
def test_an_upstream_proxy_gets_only_what_is_allowed(net, lab, world, source):
    upstream = "http://me:pass%21@proxy.example.net:3128"
    if source == "policy":
        net.policy(f'network.upstream = "{upstream}"\nnetwork.direct = ["b.example.com"]')
    else:
        world.env.update(https_proxy=upstream, HTTP_PROXY=upstream, no_proxy="b.example.com")
    urls = "https://a.example.com/hello http://a.example.com/hello https://b.example.com/hello"
    script = f"env | grep -c example.net; {CURL} {urls} https://c.example.com/hello"
    assert net.run(script, *A, "--allow-host", "b.example.com")["stdout"] == "0\n" + "hello" * 3
    login = "Basic bWU6cGFzcyE="
    assert [(it.method, it.path, it.headers.get("Proxy-Authorization")) for it in lab.seen] == [
        ("CONNECT", "a.example.com:443", login),
        ("GET", "/hello", None),
        ("GET", "http://a.example.com/hello", login),
        ("GET", "/hello", None),
    ]
    assert set(lab.lookups) == {"proxy.example.net", "b.example.com"}


def test_the_supervisors_own_roots_reach_the_jail_without_their_key(net, lab, world):
    world.policy("")
    roots = world.outside / "roots.pem"
    roots.write_text(lab.authority.read_text() + lab.authority.with_suffix(".key").read_text())
    world.env["SSL_CERT_FILE"] = str(roots)
    assert net.output(f"cat $SSL_CERT_FILE; {HELLO}", *A) == lab.authority.read_text() + "hello"


def test_a_mount_point_in_a_clean_home_replaces_no_lasting_file(net, world):
    (world.home / ".config").mkdir()
    (world.home / ".config/tool").write_text("the host's")
    net.output("mkdir ~/.config; echo lasting > ~/.config/tool")
    script = "cat ~/.config/tool; echo new > ~/.config/other"
    assert net.output(script, *A, "--allow-read", str(world.home / ".config/tool")) == "the host's"
    assert net.output("cat ~/.config/*") == "new\nlasting"
