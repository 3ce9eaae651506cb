"""Real clients fetch from a listed mock with no proxy flags, and are refused for an unlisted one."""

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import anyio
import pytest
from lab import CURL, rights
from mcp import Client, StdioServerParameters

HOST = "packages.example.com"
URL = f"https://{HOST}"
IMPORT = "PYTHONPATH=site python3 -c 'import demo'"
# Each prints `hello`.
SCRIPTS = {
    "curl": f"{CURL} {URL}/hello",
    "curl-plain": f"{CURL} http://{HOST}/hello",
    "curl-socks": f"{CURL} --proxy socks5h://${{https_proxy#http://}} {URL}/hello",
    "git": f"git clone -q {URL}/repo/.git clone && cat clone/greeting",
    "pip": f"pip install -q --retries 0 --target site --index-url {URL}/simple demo && {IMPORT}",
    "uv": f"UV_HTTP_RETRIES=0 uv pip install -q --target site --index-url {URL}/simple demo && {IMPORT}",
    "npm": f"npm install --silent --no-audit --fetch-retries 0 --registry {URL}/npm/ demo"
    """ && node -e 'require("demo")'""",
    "cargo": "CARGO_NET_RETRY=0 cargo fetch -q && cat ~/.cargo/registry/src/*/demo-1.0.0/greeting",
    "urllib": f"""python3 -c 'import urllib.request as r; print(r.urlopen("{URL}/hello").read().decode())'""",
    "fetch": f"""node -e 'fetch("{URL}/hello").then((it) => it.text()).then(console.log)'""",
    "java": f"java Fetch.java {HOST}",
}
# Java reads no bundle, so the program itself trusts the mocks' authority.
JAVA = """
import java.net.URI;
import java.net.http.*;
import javax.net.ssl.*;

class Fetch {
    public static void main(String[] hosts) throws Exception {
        var store = java.security.KeyStore.getInstance("PKCS12");
        store.load(null, null);
        var reader = java.security.cert.CertificateFactory.getInstance("X.509");
        store.setCertificateEntry("mock", reader.generateCertificate(new java.io.FileInputStream("ca.pem")));
        var trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        var tls = SSLContext.getInstance("TLS");
        tls.init(null, trust.getTrustManagers(), null);
        URI.create("http://" + hosts[0] + "/hello").toURL().openStream().close();
        var request = HttpRequest.newBuilder(URI.create("https://" + hosts[0] + "/hello")).build();
        var client = HttpClient.newBuilder().sslContext(tls).build();
        System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""
PROJECT = {
    "Fetch.java": JAVA,
    "package.json": "{}",
    "src/lib.rs": "",
    "Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n'
    '[dependencies]\ndemo = { version = "1", registry = "mock" }\n',
    ".cargo/config.toml": f'registries.mock.index = "sparse+{URL}/crates/"\n',
}
MCP_SERVER = """
from urllib.request import urlopen
from mcp.server import MCPServer

server = MCPServer("fetcher")

@server.tool()
def fetch(url: str) -> str:
    return urlopen(url).read().decode()

server.run()
"""


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def tarball(top, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def wheel():
    packed, info = io.BytesIO(), "demo-1.0.dist-info"
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("demo.py", "print('hello')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return packed.getvalue()


@pytest.fixture(scope="module")
def packages(internet):
    package = {"name": "demo", "version": "1.0.0"}
    module = tarball("package", {"package.json": json.dumps(package), "index.js": "console.log('hello')"})
    versions = {"1.0.0": {**package, "dist": {"tarball": f"{URL}/npm/demo.tgz"}}}
    manifest = '[package]\nname = "demo"\nversion = "1.0.0"\n'
    crate = tarball("demo-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": "", "greeting": "hello"})
    listed = {"name": "demo", "vers": "1.0.0", "deps": [], "features": {}}
    files = {
        "simple/demo/demo-1.0-py3-none-any.whl": wheel(),
        "npm/demo": json.dumps({"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions}),
        "npm/demo.tgz": module,
        "crates/config.json": json.dumps({"dl": f"{URL}/crates"}),
        "crates/de/mo/demo": json.dumps({**listed, "cksum": hashlib.sha256(crate).hexdigest()}),
        "crates/demo/1.0.0/download": crate,
        "repo/greeting": "hello",
    }
    write(internet.files, files)
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm a"
    script = f"git init -q && git add . && {commit} && git update-server-info"
    subprocess.run(["sh", "-c", script], cwd=internet.files / "repo", env={"PATH": "/usr/bin"}, check=True)


def lend_the_venv(world):
    world.env["PATH"] = f"{sys.prefix}/bin:{world.env['PATH']}"


@pytest.mark.parametrize("tool", SCRIPTS)
def test_a_tool_fetches_from_a_listed_host_only(net, lab, world, packages, tool):
    write(world.workspace, {**PROJECT, "ca.pem": lab.authority.read_bytes()})
    lend_the_venv(world)
    if tool == "cargo":
        toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
        assert shutil.which("cargo", path=Path(toolchain) / "bin")
        world.env["PATH"] += f":{toolchain}/bin"
    assert f"--allow-host {HOST}" in rights(net.refused(SCRIPTS[tool], "--allow-host", "other.example.com"))
    assert (lab.seen, lab.lookups) == ([], [])
    assert net.output(SCRIPTS[tool], "--allow-host", HOST) == "hello"
    assert lab.hosts() == {HOST}


def test_a_third_party_mcp_server_reaches_only_its_declared_hosts(net, lab, world):
    """The recipe of docs/network.md."""
    write(world.workspace, {"server.py": MCP_SERVER})
    lend_the_venv(world)
    options = ["--workspace", str(world.workspace), "--session", "fetcher", "--yes", "--timeout", "0"]
    arguments = ["run", *options, "--allow-host", HOST, "--", "python3", "server.py"]
    server = StdioServerParameters(command=str(world.binary), args=arguments, env=world.env, cwd=world.home)

    async def fetch(*urls):
        async with Client(server, read_timeout_seconds=120) as client:
            return [await client.call_tool("fetch", {"url": url}) for url in urls]

    listed, unlisted = anyio.run(fetch, f"{URL}/hello", "https://other.example.com/hello")
    assert (listed.is_error, listed.content[0].text, unlisted.is_error) == (False, "hello", True)
    assert lab.hosts() == {HOST}
    assert [row["status"] for row in net.connections(2)] == ["closed", "refused"]
