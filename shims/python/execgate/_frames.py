"""Frames: a kind byte, a big-endian 32-bit length, and that many bytes."""

import json
import struct
from typing import Literal

from ._results import Error

MESSAGE, STDIN = b"mi"
OUTPUTS: dict[int, Literal["stdout", "stderr", "figure"]] = {
    ord("o"): "stdout",
    ord("e"): "stderr",
    ord("f"): "figure",
}
HEADER = struct.Struct(">BI")
MAX_FRAME = 8 << 20

to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
parse_json = json.JSONDecoder().raw_decode


def frame(kind: int, body: bytes) -> bytes:
    check_size(len(body))
    return HEADER.pack(kind, len(body)) + body


def message(value: object) -> bytes:
    return frame(MESSAGE, to_json(value).encode())


def check_size(length: int) -> None:
    if length > MAX_FRAME:
        raise Error(f"the call is over the limit of {MAX_FRAME} bytes. Send large data as stdin")


def text(value: str | bytes) -> str | list[int]:
    """A string, or an array of bytes if it is not UTF-8."""
    if isinstance(value, str):
        if value.isascii():
            return value
        value = value.encode(errors="surrogateescape")
    elif not isinstance(value, bytes):
        raise TypeError(f"expected str or bytes, not {type(value).__name__}")
    check_size(len(value))
    try:
        return value.decode()
    except UnicodeDecodeError:
        return list(value)
