"""Another machine's execgate, through a real sshd on a loopback of its own."""

import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from conftest import World
from mcp import Client, StdioServerParameters

SERVER = """
ListenAddress 127.0.0.1:2222
HostKey /run/ssh/host
AuthorizedKeysFile /run/ssh/%u.keys
PidFile none
PasswordAuthentication no
"""
CLIENT = """
Host server
HostName 127.0.0.1
Port 2222
User alice
IdentityFile /run/ssh/client
IdentitiesOnly yes
UserKnownHostsFile /run/ssh/known
StrictHostKeyChecking yes
BatchMode yes
"""
SSH = ["ssh", "-F", "/run/ssh/config"]


@pytest.fixture
def server(machine):
    machine.sh(f"""
        id sshd || useradd --system sshd
        mkdir -m 755 /run/sshd /run/ssh; cd /run/ssh
        for key in host client; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        cp client.pub alice.keys
        echo "[127.0.0.1]:2222 $(cat host.pub)" > known
        echo '{SERVER}' > server; echo '{CLIENT}' > config""")
    with subprocess.Popen(machine.command("root", "/usr/sbin/sshd", "-De", "-f", "/run/ssh/server")) as sshd:
        try:
            World.wait_until(lambda: machine.sh("ss -Hltn"))
            yield machine
        finally:
            sshd.terminate()


def shell(server, script, *remote):
    """One call to the `shell` tool, by the official client."""

    async def call():
        program, *args = server.command("root", *SSH, "server", *remote)
        async with Client(
            StdioServerParameters(command=program, args=args), read_timeout_seconds=120
        ) as client:
            return (await client.call_tool("shell", {"command": script})).structured_content

    return anyio.run(call)


def test_an_assistant_asks_and_the_console_approves(server):
    def tmux(*args):
        return server.sh(shlex.join(["tmux", "-u", "-f", "/dev/null", "-S", "/run/ssh/tmux", *args]))

    def shows(text):
        World.wait_until(lambda: text in tmux("capture-pane", "-p"))

    mcp = ["execgate", "mcp", "--workspace", "project", "--patience", "100"]
    console = shlex.join([*SSH, "-t", "server", "execgate", "console"])
    tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", f"{console}; echo ended $?; sleep 120")

    try:
        shows("Nothing is waiting")
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(shell, server, "id -un | tee made", *mcp)
            shows("Approve?")
            assert not server.has("/var/home/alice/project/made")
            tmux("send-keys", "y")
        result = asked.result()
        assert (result["exit_code"], result["stdout"]) == (0, "alice\n")
        assert server.has("/var/home/alice/project/made")
        shows("exit 0")
        tmux("send-keys", "q")
        shows("ended 0")
    finally:
        tmux("kill-server")


def test_a_key_with_a_forced_command_gets_only_the_paired_tools(server):
    token = server.sh("echo hello > greeting; execgate pair laptop 2> /dev/null", "alice").strip()
    forced = f'restrict,command="EXECGATE_TOKEN={token} execgate mcp --workspace project"'
    direct = shlex.join([*SSH, "server", "touch", "unconfined"])
    server.sh(f"{direct}; rm /var/home/alice/unconfined")
    server.sh(f"cd /run/ssh; echo {shlex.quote(forced)} $(cat client.pub) > alice.keys; {direct} || true")
    assert not server.has("/var/home/alice/unconfined")

    assert shell(server, "cat greeting")["stdout"] == "hello\n"
    assert "laptop" in server.sh("execgate ledger list", "alice")
