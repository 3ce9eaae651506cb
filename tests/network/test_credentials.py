"""A secret that is bound to a host: the host gets it, and the command only a stand-in."""

import base64
import subprocess

import pytest
from lab import CURL, after

VALUE = "canary-5c1f0e7a9b"
SECRET = ["--secret", "TOKEN"]
SEND = f'{CURL} -H "Authorization: Bearer $TOKEN" -H "X-Key: $TOKEN"'
URL = "https://api.example.com/hello"


def bind(world, host):
    command = [world.binary, "secret", "set", "TOKEN", "--host", host]
    subprocess.run(command, env=world.env, input=VALUE, text=True, check=True, capture_output=True)


@pytest.fixture(autouse=True)
def bound(net, world):
    bind(world, "api.example.com")


def told(lab):
    """The hosts that have seen the value."""
    return [request.host for request in lab.seen if VALUE in repr(request)]


@pytest.mark.parametrize(
    "script",
    [
        f"{SEND} {URL}",
        f"{SEND} --proxy socks5h://${{https_proxy#http://}} {URL}",
        f"{CURL} {URL}?key=$TOKEN",
        f"""node -e 'fetch("{URL}", {{headers: {{key: process.env.TOKEN}}}})"""
        ".then((it) => it.text()).then(console.log)'",
        f"""python3 -c "import urllib.request as r; print(r.urlopen('{URL}?$TOKEN').read().decode())" """,
    ],
    ids=["header", "socks", "query", "node", "python"],
)
def test_the_host_gets_the_value(net, lab, script):
    assert net.output(script, *SECRET) == "hello"
    assert told(lab) == ["api.example.com"]


def test_the_command_sees_only_a_stand_in_even_in_an_echo(net, lab, world):
    """Output is redacted, so the evidence goes to a file."""
    echo = "-i https://api.example.com/echo?$TOKEN"
    script = f"{{ cat /proc/*/environ; {SEND} {echo}; {CURL} -u me:$TOKEN {echo}; }} > got"
    net.output(script, *SECRET)
    got, login = (world.workspace / "got").read_text(), base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert [it.headers["Authorization"] for it in lab.seen] == [f"Bearer {VALUE}", f"Basic {login}"]
    assert "TOKEN=execgate-stand-in-" in got and got.count("Bearer execgate-stand-in-") == 2
    assert VALUE not in got and login not in got
    assert [row["secrets"] for row in net.connections(2)] == [["TOKEN"]] * 2
    assert VALUE not in world.output("ledger", "export")


def test_a_redirect_to_another_host_carries_only_the_stand_in(net, lab):
    script = f"{SEND} --location-trusted https://api.example.com/redirect?https://b.example.com/hello"
    assert net.output(script, *SECRET, "--allow-host", "b.example.com") == "hello"
    assert told(lab) == ["api.example.com"]
    assert lab.seen[1].headers["X-Key"].startswith("execgate-stand-in-")


def test_tls_is_opened_only_for_the_bound_host(net, lab, world):
    (world.workspace / "ca.pem").write_bytes(lab.authority.read_bytes())
    script = f"{CURL} --cacert ca.pem https://b.example.com/hello {URL}"
    report = net.run(script, *SECRET, "--allow-host", "b.example.com")
    assert (report["stdout"], report["exit_code"]) == ("hello", 60)


def test_a_stand_in_is_worth_nothing_to_a_later_request(net, lab):
    net.output("echo $TOKEN > kept", *SECRET)
    for options in [SECRET, ["--allow-host", "api.example.com"]]:
        assert net.output(f"TOKEN=$(cat kept); {SEND} {URL}", *options) == "hello"
    assert told(lab) == []


def test_another_request_does_not_take_away_the_trust_in_the_proxy(net, lab):
    with net.started(f"echo > begun; {after('released')}; {SEND} {URL}", *SECRET) as report:
        net.await_file("begun")
        net.output("touch released", "--allow-host", "b.example.com")
        assert (report()["stdout"], told(lab)) == ("hello", ["api.example.com"])


def test_a_host_that_cannot_prove_its_name_gets_nothing(net, lab, world):
    bind(world, "api.example.net")
    assert net.run(f"{SEND} -k https://api.example.net/hello", *SECRET)["exit_code"] == 22
    bind(world, "api.example.com")
    world.policy("")
    assert net.run(f"{SEND} -k {URL}", *SECRET)["exit_code"] == 22
    assert lab.seen == []
    assert all("certificate" in row["reason"] for row in net.connections(2))


def test_a_command_cannot_have_the_value_sent_in_the_clear(net, lab):
    net.run(f"{SEND} http://api.example.com/hello", *SECRET)
    assert told(lab) == []


def test_an_upstream_proxy_never_sees_the_value(net, lab):
    net.policy('network.upstream = "http://proxy.example.net:3128"')
    assert net.output(f"{SEND} {URL}", *SECRET) == "hello"
    assert [(it.method, VALUE in repr(it)) for it in lab.seen] == [("CONNECT", False), ("GET", True)]
