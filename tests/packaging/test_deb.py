"""The .deb, installed by dpkg."""

import re
import subprocess

from conftest import World
from machine import MAIN_JOB


def test_a_user_does_the_main_job_with_no_service(machine):
    assert "the main job is done" in machine.sh(MAIN_JOB, "alice")
    assert not machine.has("/var/lib/execgate")
    assert not machine.has("/etc/systemd/system/multi-user.target.wants/execgate.service")
    assert machine.sh("dpkg --verify execgate | grep -v -e /share/man/ -e /share/doc/ || true") == ""


def test_the_units_command_serves_and_purging_keeps_its_ledger(machine):
    machine.add_user("olga", "--groups", "execgate-operators")
    start = re.search("^ExecStart=(.*)", machine.sh("cat /lib/systemd/system/execgate.service"), re.M)[1]
    with subprocess.Popen(machine.command("root", *start.split())) as service:
        try:
            World.wait_until(lambda: machine.has("/run/execgate/request.sock"))
            machine.sh("echo hello > greeting; execgate run -- cat greeting | grep hello", "alice")
            assert "cat greeting" in machine.sh("execgate ledger list", "olga")
        finally:
            service.terminate()
    assert service.returncode == 0

    assert "kept the ledger" in machine.sh("dpkg --purge execgate")
    assert machine.has("/var/lib/execgate/ledger.db")
    assert not machine.has("/usr/bin/execgate")


def test_systemd_accepts_the_units(machine):
    assert machine.sh("systemd-analyze verify --man=no /lib/systemd/system/execgate.service") == ""
    verify = (
        "XDG_RUNTIME_DIR=$PWD systemd-analyze --user verify --man=no /usr/lib/systemd/user/execgate.service"
    )
    assert machine.sh(verify, "alice") == ""


def test_an_old_apparmor_is_given_no_profile_that_it_cannot_parse(machine):
    assert "abi/4.0" in machine.sh("apparmor_parser -QK /usr/share/execgate/apparmor", status=1)
    assert not machine.has("/etc/apparmor.d/execgate")


def test_every_subcommand_has_a_man_page(machine, package):
    listed = machine.sh(f"dpkg-deb --contents {package}")
    names = set(re.findall(r"^  ([a-z]+)  ", machine.sh("execgate --help", "alice"), re.M)) - {"help"}
    assert {"run", "serve"} <= names
    for name in [*names, "ledger-verify"]:
        assert f"/man1/execgate-{name}.1.gz" in listed
    page = machine.sh(
        f"dpkg-deb --fsys-tarfile {package} | tar -xO ./usr/share/man/man1/execgate-run.1.gz | zcat"
    )
    assert r"\-\-allow\-host" in page


def test_each_shell_completes(machine):
    bash = """source /usr/share/bash-completion/completions/execgate
        COMP_WORDS=(execgate run --allow-h) COMP_CWORD=2; _execgate execgate --allow-h run; echo $COMPREPLY"""
    assert machine.sh(bash, "alice") == "--allow-host\n"
    assert "--allow-host" in machine.sh("""fish -c 'complete -C "execgate run --allow-h"'""", "alice")
    zsh = "autoload compinit; compinit -D -u; autoload +X $_comps[execgate]; functions _execgate"
    assert "--allow-host" in machine.sh(f"zsh -fc '{zsh}'", "alice")
