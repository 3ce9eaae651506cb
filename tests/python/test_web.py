"""The web console's page in headless Chromium. `blackbox/web.rs` has the server's checks."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from webdriver import ENTER, TAB, chromium

DIALOG = "dialog button"
MARKUP = "<img src=x onerror=document.title=1><script>document.title=1</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def link(world):
    options = {"cwd": world.workspace, "env": world.env, "stdin": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([world.binary, "web"], stdout=subprocess.PIPE, **options) as server:
        yield server.stdout.readline().strip()
        server.terminate()


@pytest.fixture
def page(browser, link):
    browser.open(link)
    browser.see("No request is waiting")
    yield browser
    browser.send("/actions", "DELETE")
    browser.open("about:blank")
    assert browser.errors() == []


def hold(world, script):
    report = json.loads(world.cli("run", "--json", "--wait", "0", "-c", script).stdout)
    assert report["status"] == "needs_approval", report
    return report["id"]


def attach(world, request):
    return json.loads(world.cli("attach", "--json", "--wait", "30", request).stdout)


def waiting(world):
    return [card["id"] for card in world.pending()]


def in_review(world, script):
    world.output("run", "--yes", "--mode", "review", "-c", script)


def go(page, name):
    """By address, since a link moves when a count beside it changes."""
    page.run("location.hash = arguments[0]", name)
    page.find(f"main > .{name}")


def files(world):
    return sorted(path.name for path in world.workspace.iterdir())


def test_approving_by_pointer_and_denying_by_keyboard(world, page):
    first, second = hold(world, "touch first"), hold(world, "touch second")
    page.see("touch first", ".card")
    page.click("Preview")
    page.see("first", ".preview .diff")
    page.click("Approve")
    assert attach(world, first)["status"] == "exited"

    page.see("touch second", ".card")
    page.find("button", "Deny")
    world.wait_until(lambda: page.press(TAB) or page.run("return document.activeElement.matches('input')"))
    page.type(":focus", "not today" + ENTER)
    page.see(f"Denied {second}", "#toast")
    row = json.loads(world.output("ledger", "show", "--json", second))
    assert (row["status"], row["reason"], files(world)) == ("denied", "not today", ["first"])


def test_an_answer_does_not_land_on_a_card_that_has_just_appeared(world, page):
    first, second, third = (hold(world, f"touch {name}") for name in "abc")
    page.see(third, ".choices")
    approve = page.find("button", "Approve")
    # Presses in the very moment in which the second card is drawn, however slow the machine is.
    script = """new MutationObserver((_, observer) => {
        if (!document.querySelector(".card h2")?.textContent.endsWith(arguments[0])) return;
        observer.disconnect();
        document.querySelector(".card .primary").click();
    }).observe(document.body, { childList: true, subtree: true })"""
    page.run(script, second)
    page.run("arguments[0].focus()", approve)
    page.press(ENTER)
    page.see(second, ".card h2")
    approve = page.find("button", "Approve")
    page.press(ENTER)

    # The press begins on the second card, which is then answered elsewhere.
    page.act("pointer", {"type": "pointerMove", "origin": approve, "x": 0, "y": 0})
    page.act("pointer", {"type": "pointerDown", "button": 0})
    assert waiting(world) == [second, third]
    world.output("deny", second)
    page.see(f"{second} is no longer waiting")
    page.act("pointer", {"type": "pointerUp", "button": 0})
    page.click("Continue")
    page.find("button", "Approve")
    assert waiting(world) == [third]
    assert attach(world, first)["status"] == "exited"


def test_hostile_text_stays_text_on_every_page(world, page):
    request = hold(world, f"echo '{MARKUP}\x1b[2K\u202e' | tee '<img src=y>\u202e'")
    shown = MARKUP + r"\x1b[2K\u{202e}"

    def is_text(selector):
        page.see(shown, selector)
        assert page.run("return document.querySelectorAll('body :is(img, script)').length") == 1  # The logo.
        assert not {"\x1b", "\u202e"} & set(page.run("return document.body.textContent"))

    is_text(".script")
    page.click("Preview")
    is_text(".preview .patch")
    page.see(r"<img src=y>\u{202e}", ".preview .name")
    page.click("Approve")
    attach(world, request)
    world.output("run", "--yes", "--background", "-c", "cat ./*")
    go(page, "jobs")
    is_text(".output")
    go(page, "ledger")
    page.click(request)
    is_text("dialog")
    refusal = "try { document.body.innerHTML = '<b>' } catch (error) { return error.name }"
    assert page.run(refusal) == "TypeError"
    assert all("TrustedHTML" in error for error in page.errors())


def test_applying_chosen_paths_then_protected_files_then_undoing(world, page):
    in_review(world, "echo one > a; echo two > b; echo 'export A=1' > .envrc")
    page.click("Changes", "nav a")
    page.click("Choose b", ".diff input")
    page.click("Choose .envrc", ".diff input")
    page.click("Apply 1")
    page.see("2 changes", ".toolbar")
    assert files(world) == ["a"]

    in_review(world, "echo three > b")
    page.click("Show the new diff")
    page.see("three", ".diff")
    page.click("Apply all")
    page.click("Apply with", DIALOG)
    page.click("", "dialog input")
    assert files(world) == ["a"]
    page.click("Apply with", DIALOG)
    page.see("No changes", ".toolbar")
    assert files(world) == [".envrc", "a", "b"]
    assert (world.workspace / "b").read_text() == "three\n"

    page.click("Undo")
    page.click("Discard all")
    page.click("Discard", DIALOG)
    page.see("Discarded 2", "#toast")
    assert (files(world), world.output("diff")) == (["a"], "no changes are held\n")


def test_grants_clients_jobs_quarantine_and_the_ledger(world, page):
    def listed(*words):
        return json.loads(world.output(*words, "list", "--json"))

    def take_action(tab, verb, afterwards):
        go(page, tab.lower())
        page.click(verb)
        page.click(verb, DIALOG)
        page.see(afterwards, "#toast")

    request = hold(world, "touch needle")
    page.click("Always this")
    page.click("Approve and save", DIALOG)
    attach(world, request)
    [grant] = listed("grants")
    world.pair("robot")
    world.cli("run", "--yes", "-c", "echo 'export A=1' > .envrc")
    job = world.output("run", "--yes", "--background", "-c", "sleep 300").strip()
    assert files(world) == ["needle"]

    take_action("Grants", "Revoke", f"Revoked {grant['id']}")
    take_action("Clients", "Revoke", "Revoked robot")
    take_action("Jobs", "Kill", f"Killed {job}")
    take_action("Quarantine", "Release", "Released")
    assert [listed("grants"), listed("clients"), listed("jobs")] == [[], [], []]
    assert files(world) == [".envrc", "needle"]

    go(page, "ledger")
    page.see("entries, as of", ".proof")
    page.see("sleep 300", "table")
    page.type("[type=search]", "needle" + ENTER)
    world.wait_until(lambda: "sleep 300" not in page.text("table"))
    page.see("touch needle", "table")


def test_a_card_of_the_next_supervisor_is_shown_and_announced(world, page):
    page.send("/permissions", descriptor={"name": "notifications"}, state="granted")
    page.run("""document.hasFocus = () => false;
        Notification = class extends Notification {
            constructor(...given) { super(...given); window.announced = this.body; }
        }""")
    world.output("stop")
    page.see("Disconnected")
    request = hold(world, "touch a")
    page.see("touch a", ".card")
    assert request in world.wait_until(lambda: page.run("return window.announced"))


def test_a_page_on_another_port_gains_nothing(world, link, page):
    heard = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    request, console = hold(world, "touch a"), link.split("#")[0]
    [token] = page.run("return Object.values(localStorage)")
    approve = """const [console, token, id] = arguments;
        const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token}` };
        const body = JSON.stringify({ op: "approve", id });
        return fetch(`${console}api`, { method: "POST", headers, body }).then((it) => it.ok, () => false)"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.open(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
    assert heard and token not in "".join(heard)
    assert page.run("return [document.cookie, localStorage.length]") == ["", 0]
    assert not page.run(approve, console, token, request)
    assert all("CORS" in error for error in page.errors())
    assert waiting(world) == [request]

    page.open(console)
    assert page.run(approve, console, token, request)
    page.click("Sign out", "#tools button")
    page.see("Sign in with a link")
    page.open(link)
    page.see("That link was used")
