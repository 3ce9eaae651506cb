"""What the manual points to exists: pages, headings, source files and tests."""

import re
import tomllib

import pytest
from pages import PAGES, ROOT, name, prose

TEST = r"\n *#\[(?:tokio::)?test.*\]\s*(?:async )?fn (\w+)"
THREATS = [
    row.strip("| ").split(" | ")
    for table in re.findall(r"^\| Threat .*\n.*\n((?:\|.*\n)+)", prose(ROOT / "docs/threat-model.md"), re.M)
    for row in table.splitlines()
]


def links(text):
    return re.findall(r"\]\(([^)]+)\)", text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def rust_tests(target):
    """The full names of the tests in one of cargo's test targets."""
    for place in [ROOT / "tests", *ROOT.glob("supervisor/*/tests")]:
        for file in [*place.glob(f"{target}.rs"), *place.glob(f"{target}/**/*.rs")]:
            modules = file.relative_to(place).with_suffix("").parts[1:]
            for function in re.findall(TEST, file.read_text()):
                yield "::".join([*(part for part in modules if part not in {"main", "mod"}), function])


def confinement_cases():
    for file in ROOT.glob("tests/cases/confinement*.toml"):
        yield from tomllib.loads(file.read_text())


def selects_a_test(command):
    match command.split():
        case ["execgate", "doctor"]:
            return True
        case ["tests/network/run" | "tests/python/run" as runner, file]:
            # The first runs in its own folder, and the second in the caller's.
            path = ROOT / ("tests/network" if "network" in runner else "") / file
            return path.is_file() and "def test_" in path.read_text()
        case ["cargo", "test", "--test", target, *part] if len(part) <= 1:
            return any("".join(part) in test for test in rust_tests(target))
        case [variable, *rest] if variable.startswith("CASE="):
            is_case = any(variable.removeprefix("CASE=") in case for case in confinement_cases())
            return is_case and selects_a_test(" ".join(rest))
    return False


@pytest.mark.parametrize("page", [*PAGES, ROOT / "tests/README.md"], ids=name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    local = [link for link in links(prose(page)) if "://" not in link]
    assert [link for link in local if not leads_somewhere(page, link)] == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in links(prose(ROOT / "README.md"))}
    assert {name(page) for page in PAGES} - linked == {"README.md"}


def test_each_threat_names_its_source_and_commands_that_select_a_test():
    assert THREATS
    for threat, _, source, verification in THREATS:
        assert any(link.startswith("../") for link in links(source)), threat
        commands = re.findall(r"`([^`]+)`", verification)
        assert commands, threat
        assert [command for command in commands if not selects_a_test(command)] == []


def test_control_what_is_missing_is_noticed():
    assert not leads_somewhere(ROOT / "README.md", "docs/none.md")
    assert not leads_somewhere(ROOT / "README.md", "docs/gate.md#none")
    assert not selects_a_test("cargo test --test blackbox gate::none_such")
    assert not selects_a_test("CASE=none-such cargo test --test blackbox the_jail_confines")
    assert not selects_a_test("tests/network/run test_none.py")
