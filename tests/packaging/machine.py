"""A throwaway view of this machine with the .deb installed: its own mounts, users and network."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

TOOLS = ROOT / "target/debian/tools"
MAIN_JOB = (ROOT / "tests/packaging/main-job").read_text()
PATH = "/usr/bin:/usr/sbin"

# With /run and /sys/kernel/security empty, the package's scripts find no systemd or AppArmor to talk to.
ENTER = """
mount -t tmpfs layers "$1"
cd "$1"
for folder in etc usr var; do
  mkdir "$folder" "$folder.work"
  mount -t overlay -o "lowerdir=/$folder,upperdir=$folder,workdir=$folder.work" overlay "/$folder"
done
for folder in /run /sys/kernel/security; do [ ! -d $folder ] || mount -t tmpfs -o mode=755 empty $folder; done
rm -rf /etc/execgate /var/lib/execgate
ip link set lo up
echo ready
exec cat
"""


def output(*command, status=0, **options):
    """All that a command prints. The test fails unless it ends with `status`."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=1200, **options
    )
    assert done.returncode == status, done.stdout
    return done.stdout


class Machine:
    def __init__(self, holder):
        self.root = Path(f"/proc/{holder}/root")
        self.enter = ["nsenter", f"--target={holder}", "--mount", "--net", "env", "-i", f"PATH={PATH}"]

    def command(self, user, *command):
        """The words that run a command there, as root or in a user's project."""
        if user == "root":
            return [*self.enter, *command]
        home = f"/var/home/{user}"
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return [
            *self.enter,
            *become,
            "env",
            "-C",
            f"{home}/project",
            f"HOME={home}",
            "LANG=C.UTF-8",
            *command,
        ]

    def sh(self, script, user="root", status=0):
        return output(*self.command(user, "bash", "-ec", script), status=status, stdin=subprocess.DEVNULL)

    def add_user(self, name, *options):
        self.sh(
            f"mkdir -p /var/home; useradd -mU -b /var/home -s /bin/bash -p '*' {' '.join(options)} {name}"
        )
        self.sh(f"install -d -o {name} -g {name} /var/home/{name}/project")

    def has(self, path):
        return os.path.lexists(self.root / path.lstrip("/"))


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    for name in ("execgate", "execgated"):
        output("strip", "-o", folder / name, BINARY.with_name(name))
    quickly = {**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    return Path(output(ROOT / "packaging/deb", folder, folder, env=quickly).splitlines()[-1])


@pytest.fixture
def machine(package):
    assert os.geteuid() == 0, "these tests need root"
    command = ["unshare", "--mount", "--net", "sh", "-ec", ENTER, "sh"]
    # The holder leaves when its input closes.
    with (
        tempfile.TemporaryDirectory() as layers,
        subprocess.Popen([*command, layers], stdin=-1, stdout=-1, env={"PATH": PATH}) as holder,
    ):
        assert holder.stdout.readline() == b"ready\n"
        machine = Machine(holder.pid)
        # Debian 12 has these folders only as links into /usr.
        machine.sh(f"cd {TOOLS}; cp -a usr /; cp -a bin lib sbin /usr; cp -a etc/apparmor* /etc")
        # The tools are there, but dpkg does not know of them.
        machine.sh(f"dpkg --force-unsafe-io --ignore-depends=systemd --install {package}")
        machine.add_user("alice")
        yield machine
        machine.sh("if command -v execgate; then execgate stop || true; fi", "alice")
