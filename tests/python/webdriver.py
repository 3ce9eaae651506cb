"""As much of a WebDriver client as the web console's tests need."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from conftest import TIME_LIMIT, World

ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
ENTER, TAB = "\ue007", "\ue004"
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--window-size=1280,900",
    # Chromium does not start as root with its sandbox on.
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class DriverError(Exception):
    pass


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is missing: install chromium and chromium-driver"
    return path


class Browser:
    def __init__(self, port, profile):
        self.port, self.session = port, "/session"
        options = {"binary": program("chromium"), "args": [*FLAGS, f"--user-data-dir={profile}"]}
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}}
        self.session += "/" + self.send("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def send(self, path, method="POST", **body):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=2 * TIME_LIMIT)
        try:
            connection.request(method, self.session + path, json.dumps(body) if method == "POST" else None)
            response = connection.getresponse()
            value = json.load(response)["value"]
        finally:
            connection.close()
        if response.status != 200:
            raise DriverError(value["message"])
        return value

    def open(self, url):
        self.send("/url", url=url)

    def run(self, script, *args):
        """The script's result, awaited if it is a promise."""
        return self.send("/execute/sync", script=script, args=args)

    def text(self, selector="main"):
        return self.run("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def see(self, text, selector="main"):
        try:
            World.wait_until(lambda: text in self.text(selector))
        except AssertionError:
            raise AssertionError(f"{selector} lacks {text!r}; the page has {self.text('body')!r}") from None

    def find(self, selector, label=""):
        """Waits for an element that takes a press, and whose text or name starts with `label`."""
        script = """return [...document.querySelectorAll(arguments[0])].find((it) =>
            (it.ariaLabel ?? it.textContent).startsWith(arguments[1])
            && !it.disabled && it.ariaDisabled !== "true" && !it.ariaBusy)"""
        return World.wait_until(lambda: self.run(script, selector, label))

    def click(self, label, selector="main button:not(.choice)"):
        """Finds it again if the page replaced it before the press."""

        def is_clicked():
            element = self.find(selector, label)
            try:
                self.send(f"/element/{element[ELEMENT]}/click")
            except DriverError as error:
                if "stale element" not in str(error):
                    raise
                return False
            return True

        World.wait_until(is_clicked)

    def type(self, selector, text):
        self.send(f"/element/{self.find(selector)[ELEMENT]}/value", text=text)

    def act(self, kind, *actions):
        """Raw input of the `key` or the `pointer` kind. What is down stays down until a later call."""
        self.send("/actions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def press(self, key):
        self.act("key", {"type": "keyDown", "value": key}, {"type": "keyUp", "value": key})

    def errors(self):
        """What has gone wrong in pages since the last call, apart from failed requests."""
        return [it["message"] for it in self.send("/se/log", type="browser") if it["source"] != "network"]


@contextmanager
def chromium():
    with tempfile.TemporaryDirectory(prefix="execgate-browser-", ignore_cleanup_errors=True) as folder:
        log = Path(folder, "driver.log")
        with log.open("w") as output:
            driver = subprocess.Popen(
                [program("chromedriver"), "--port=0"],
                stdout=output,
                stderr=output,
                env={"PATH": os.environ["PATH"], "HOME": folder, "LANG": "C.UTF-8"},
                process_group=0,
            )
        try:
            port = World.wait_until(lambda: re.search(r"successfully on port (\d+)\.", log.read_text()))[1]
            browser = Browser(int(port), Path(folder, "profile"))
            yield browser
            browser.send("", "DELETE")
        finally:
            os.killpg(driver.pid, signal.SIGKILL)
            driver.wait()
