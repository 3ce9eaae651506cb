"""`ask_hosts`: an unlisted host raises a card while its connection waits."""

import pytest
from lab import CURL, CUT, after, rights

HELLO = f"{CURL} https://a.example.com/hello"
ENDLESS = f"{CURL} -N https://a.example.com/endless"


@pytest.fixture(autouse=True)
def asking(net):
    net.policy('mode = "auto"\nprofiles.default.ask_hosts = true')


def test_an_approval_covers_one_connection_and_a_denial_the_rest_of_the_request(net, lab, world):
    with net.started(f"{HELLO}; {HELLO}; {HELLO}") as report:
        card = world.first_card()
        assert (card["rights"]["hosts"], lab.lookups) == (["a.example.com:443"], [])
        world.output("approve", card["id"])
        world.output("deny", world.first_card()["id"], "--reason", "once is enough")
        assert report()["stdout"] == "hello"
        assert "once is enough" in report()["hints"][0]["message"]
    assert len(lab.seen) == 1
    statuses = [row["status"] for row in net.connections(5)]
    assert statuses == ["approved", "closed", "denied", "refused", "refused"]


def test_a_grant_covers_later_requests_and_revoking_it_cuts_their_connections(net, world):
    with net.started(f"{ENDLESS} > first") as first:
        world.output("approve", world.first_card()["id"], "--always", "exact")
        with net.started(f"{ENDLESS} > second", "--session", "other") as second:
            net.await_file("first")
            net.await_file("second")
            [grant] = net.listing("grants", "list")
            world.output("grants", "revoke", grant["id"])
            assert {first()["exit_code"], second()["exit_code"]} <= CUT
    with world.operator("deny"):
        net.refused(HELLO)


def test_a_grant_is_for_its_workspace_host_and_port_and_outlives_the_supervisor(net, world):
    with net.started(HELLO) as report:
        world.output("approve", world.first_card()["id"], "--always", "exact")
        assert report()["stdout"] == "hello"
    world.output("stop")
    net.policy("")
    assert net.output(HELLO) == "hello"
    assert rights(net.refused(f"{CURL} http://a.example.com/hello")) == ["--allow-host a.example.com"]
    (world.home / "other").mkdir()
    assert net.run(HELLO, "--workspace", str(world.home / "other"))["exit_code"] == 6


def test_a_card_goes_when_its_connection_gives_up(net, lab, world):
    with net.started(f"{HELLO} & {after('released')}; kill $!"):
        world.first_card()
        (world.workspace / "released").touch()
    world.wait_until(lambda: not world.pending())
    assert ([row["status"] for row in net.connections(1)], lab.lookups) == (["cancelled"], [])


def test_no_card_is_raised_above_a_clients_ceiling(lab, world):
    with world.client(token=world.pair("low", "--rights", "read")) as client:
        assert ("403" in client.run(HELLO).stderr, lab.lookups) == (True, [])
    with world.client(token=world.pair("high", "--rights", "host")) as client, world.operator("approve"):
        assert client.run(HELLO).stdout == "hello"


def test_the_air_gap_overrules_a_grant_and_takes_down_a_card(net, lab, world):
    with net.started(f"{HELLO}; {CURL} https://b.example.com/hello") as report:
        world.output("approve", world.first_card()["id"], "--always", "exact")
        card = world.first_card()
        net.policy("airgap = true\nprofiles.default.ask_hosts = true")
        assert (report()["stdout"], world.pending()) == ("hello", [])
    assert world.cli("approve", card["id"]).returncode != 0
    assert [hint["rule"] for hint in net.run(HELLO)["hints"]] == ["air-gap"]
    assert (len(lab.seen), set(lab.lookups)) == (1, {"a.example.com"})
