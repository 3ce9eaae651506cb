"""What the package puts on the socket, and what it makes of a supervisor that misbehaves."""

import json
import os
import random
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import execgate
import pytest
from execgate._kept import Kept

WELCOME = {"reply": {"version": "0", "variables": ["LANG", "LC_*"], "client": None}}
STARTED = {"started": {"id": "r", "terminal": False, "kept_bytes": 8, "later": 1}}
DONE = {"done": {"id": "r", "status": "exited", "exit_code": 0, "labels": [], "later": 1}}


def frame(body, kind=b"m"):
    body = json.dumps(body).encode() if kind == b"m" else body
    return kind + struct.pack(">I", len(body)) + body


@contextmanager
def scripted(world, *connections):
    """A client of a mock supervisor, and the openings that it gets.

    Each connection is a list of answers, one for each call. None hangs up with the call unread.
    """
    path, program, openings = world.outside / "mock.sock", world.outside / "execgate", []
    program.write_text(f"#!/bin/sh\necho {path}\n")
    program.chmod(0o755)

    def serve(listener):
        for answers in connections:
            with listener.accept()[0] as peer:
                peer.settimeout(60)
                for answer in answers:
                    if answer is None:
                        peer.recv(1, socket.MSG_PEEK)
                        break
                    openings.append(json.loads(peer.recv(1 << 16)[5:]))
                    peer.sendall(answer)

    with socket.create_server(str(path), family=socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        served = pool.submit(serve, listener)
        yield world.client(binary=program, env={**world.env, "LC_X": "x", "API_KEY": "canary"}), openings
        served.result()


@pytest.mark.parametrize("last", [[None], [frame("retiring")]])
def test_a_call_that_was_not_taken_is_repeated(world, last):
    with scripted(world, [frame(WELCOME), *last], [frame(STARTED) + frame(DONE)]) as (client, openings):
        assert client.run("ls").ok
    assert openings[-1]["call"]["run"]["request"]["env"] == {"LANG": "C.UTF-8", "LC_X": "x"}


@pytest.mark.parametrize("answer", [b"", frame(STARTED)[:9], frame(STARTED)])
def test_a_call_that_may_have_been_taken_is_unknown(world, answer):
    with scripted(world, [frame(WELCOME), answer]) as (client, _):
        assert client.run("ls").status == "unknown"


def test_figures_are_kept_within_the_limit_and_later_events_are_passed_over(world):
    figures = frame(b"12345", b"f") + frame({"later": 1}) + frame(b"6789", b"f")
    with scripted(world, [frame(WELCOME), frame(STARTED) + figures + frame(DONE)]) as (client, _):
        stream = client.stream_python("plot()")
        assert list(stream) == [execgate.Output("figure", b"12345"), execgate.Output("figure", b"6789")]
    assert (stream.result().figures, stream.result().figures_dropped) == ([b"12345"], 1)


def test_what_is_kept_does_not_depend_on_how_the_stream_was_cut():
    rng = random.Random(3)
    for _ in range(500):
        half, pieces = rng.randrange(1, 20), [rng.randbytes(rng.randrange(15)) for _ in range(6)]
        kept, whole = Kept(2 * half), b"".join(pieces)
        for piece in pieces:
            kept.push(piece)
        gap = len(whole) - 2 * half
        assert bytes(kept) == (
            b"%s\n[%d bytes dropped]\n%s" % (whole[:half], gap, whole[-half:]) if gap > 0 else whole
        )


@pytest.mark.skipif(os.geteuid() != 0 and os.environ.get("CI") != "true", reason="needs root")
def test_nothing_is_sent_to_a_socket_that_another_user_serves(world):
    path, program = world.outside / "other.sock", world.outside / "execgate"
    program.write_text(f"#!/bin/sh\necho {path}\n")
    program.chmod(0o755)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        # The kernel reports whoever called `listen`.
        os.seteuid(65534)
        try:
            listener.listen()
        finally:
            os.seteuid(0)
        with pytest.raises(execgate.Error, match="served by uid 65534"):
            world.client(binary=program, token="canary").run("ls")
        with listener.accept()[0] as peer:
            assert peer.recv(100) == b""
