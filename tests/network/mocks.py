"""A resolver, web servers and a company's proxy. Each logs what it is asked."""

import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

CROWD = 500


class Seen(NamedTuple):
    address: str
    method: str
    host: str
    path: str
    headers: dict


class Resolver(socketserver.BaseRequestHandler):
    """Gives a name each of its `answers` in turn, and then the last for good."""

    def handle(self):
        (query, channel), lab = self.request, self.server.lab
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, record = ".".join(labels), b""
        lab.lookups.append(name)
        if query[at + 1 : at + 3] == b"\0\1":
            answers = lab.answers.get(name, [lab.FAR])
            address = answers.pop(0) if len(answers) > 1 else answers[0]
            record = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
        head = query[:2] + struct.pack("!5H", 0x8180, 1, bool(record), 0, 0)
        channel.sendto(head + query[12 : at + 5] + record, self.client_address)


class Web(SimpleHTTPRequestHandler):
    """Serves the lab's files under every name, and a few paths that act."""

    protocol_version = "HTTP/1.1"

    def __init__(self, request, client, server):
        super().__init__(request, client, server, directory=server.lab.files)

    def log_message(self, *_):
        pass

    def note(self):
        address, headers = self.connection.getsockname()[0], dict(self.headers)
        self.server.lab.seen.append(Seen(address, self.command, self.headers["Host"], self.path, headers))

    def reply(self, body, status=200, length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.note()
        url = urlsplit(self.path)
        match url.path:
            case "/hello":
                self.reply("hello")
            case "/echo":
                self.reply(f"{self.path}\n{self.headers}", Echo=self.headers["Authorization"])
            case "/redirect":
                self.reply("", 302, Location=url.query)
            case "/endless":
                self.reply("begun", length=1000)
                self.rfile.read()
            case "/crowd":
                self.server.lab.crowd.wait()
                self.reply("hello")
            case _:
                super().do_GET()


class Upstream(Web):
    """Leads every tunnel to the far host, and answers a plain request itself."""

    def do_CONNECT(self):
        self.note()
        self.close_connection = True
        with socket.create_connection((self.server.lab.FAR, int(self.path.rpartition(":")[2]))) as host:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=(host, self.connection), daemon=True).start()
            pump(self.connection, host)


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Server(ThreadingHTTPServer):
    request_queue_size = 2 * CROWD
    # HTTPServer's own looks its address up.
    server_bind = socketserver.TCPServer.server_bind
    tls = None

    def finish_request(self, request, client):
        # Tests cut connections and refuse certificates.
        with suppress(OSError), self.tls.wrap_socket(request, True) if self.tls else request as stream:
            super().finish_request(stream, client)


def certify(folder):
    """Makes an authority, `ca.pem`, and returns a server's context for *.example.com."""

    def issue(name, *options):
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-subj", f"/CN=mock {name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*new, *files, *options], cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=keyCertSign")
    leaf = ["-addext", "subjectAltName=DNS:*.example.com", "-addext", "basicConstraints=CA:FALSE"]
    issue("host", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "host.pem", folder / "host.key")
    return context
