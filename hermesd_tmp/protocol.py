"""JSON-RPC 2.0, one UTF-8 message a line. No I/O here."""

from __future__ import annotations

import itertools
import json
import re

from hermesd_tmp.errors import Error

TYPE_CHECKING = False  # importing typing would add a third to the start-up of `hermesd-tmp new`
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any
Json = dict[str, "Any"]
VERSION = 1
MAX_REQUEST = 1 << 20
MAX_DEPTH = 32
MAX_BATCH = 1000
TOOLS = ("uv", "pip", "npm", "checkpoints")  # the ids of offers that run another program start with one of these

_PIECE = 200  # entries; about a millisecond
FLAT = {"flat": True}  # the metadata of a dataclass field whose own fields stand in its place
_CODES = {
    "parse_error": -32700,
    "invalid_request": -32600,
    "too_large": -32600,
    "method_not_found": -32601,
    "invalid_params": -32602,
    "internal": -32603,
}
_APPLICATION_ERROR = -32000
_EXAMPLE = 'send one line like {"jsonrpc":"2.0","id":1,"method":"describe"}'
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=list).encode


class Lines:
    """Cuts a byte stream into requests. An overlong one is reported once and skipped, never stored."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> None:
        if self._skipping:
            _, newline, data = data.partition(b"\n")
            self._skipping = not newline
        self._buffer += data

    def take(self) -> bytes | None:
        """The next complete line, if there is one."""
        end = self._buffer.find(b"\n")
        if end > MAX_REQUEST or (end < 0 and len(self._buffer) > MAX_REQUEST):
            self._skipping = end < 0
            del self._buffer[: len(self._buffer) if end < 0 else end + 1]
            raise Error("too_large", "the request is over 1 MiB", "send less, and end each request with a newline")
        if end < 0:
            return None
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line


def encode(message: object) -> bytes:
    return _to_json(message).encode() + b"\n"


def pieces(response: Json) -> Iterator[bytes]:
    """The same line bit by bit, for a result whose `entries` are an iterator."""
    result = dict(response["result"])
    entries, comma = result.pop("entries"), b""
    yield encode(response | {"result": result | {"entries": []}}).removesuffix(end := b"]}}\n")
    while piece := list(itertools.islice(entries, _PIECE)):
        yield comma + encode(piece)[1:-2]
        comma = b","
    yield end


def plain(value: Any) -> Any:
    """Typed values as they go on the wire."""
    if fields := getattr(value, "__dataclass_fields__", None):
        result: Json = {}
        for name, field in fields.items():
            each = plain(getattr(value, name))
            result |= each if field.metadata == FLAT else {name: each}
        return result
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return str(value) if isinstance(value, str) else value


def decode(line: bytes) -> Any:
    """A request or a batch of them, not yet checked for shape."""
    if line.count(b"[") + line.count(b"{") > MAX_DEPTH and _depth(line) > MAX_DEPTH:
        raise Error("invalid_request", f"the request nests deeper than {MAX_DEPTH} levels", _EXAMPLE)
    try:
        message = _from_json(line.decode())
    except ValueError as error:
        raise Error("parse_error", f"the request is not UTF-8 JSON: {error}", _EXAMPLE) from None
    if isinstance(message, list) and not 0 < len(message) <= MAX_BATCH:
        raise Error("invalid_request", f"a batch holds 1 to {MAX_BATCH} requests", _EXAMPLE)
    return message


def id_of(request: object) -> object:
    value = request.get("id") if isinstance(request, dict) else None
    return value if type(value) in (str, int, float) else None


def check_request(request: Any) -> None:
    if not isinstance(request, dict):
        problem = "a request must be an object"
    elif request.get("jsonrpc") != "2.0":
        problem = '"jsonrpc" must be "2.0"'
    elif not isinstance(request.get("method"), str):
        problem = '"method" must be a string'
    elif request.get("id") is not None and id_of(request) is None:
        problem = '"id" must be a string, a number or null'
    elif not isinstance(request.get("params"), dict | list | None):
        problem = '"params" must be an object'
    else:
        return
    raise Error("invalid_request", problem, _EXAMPLE)


def success(request_id: object, result: object) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: object, error: Error) -> Json:
    data = {"name": error.name, "hint": error.hint, **error.data}
    body = {"code": _CODES.get(error.name, _APPLICATION_ERROR), "message": error.message, "data": data}
    return {"jsonrpc": "2.0", "id": request_id, "error": body}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def error_in(response: Json) -> Error:
    data = dict(response["error"].get("data") or {})
    return Error(data.pop("name", "internal"), response["error"]["message"], data.pop("hint", ""), **data)


def _depth(line: bytes) -> int:
    """How deep the brackets go, counted up to one past the limit. The parser itself would recurse."""
    outside_strings = b"".join(re.sub(rb"\\.", b"", line).split(b'"')[::2])
    depth = deepest = 0
    for bracket in re.sub(rb"[^][{}]+", b"", outside_strings):
        depth += 1 if bracket in b"[{" else -1
        if depth > deepest:
            deepest = depth
            if deepest > MAX_DEPTH:
                break
    return deepest


def _finite(text: str) -> float:
    number = float(text)
    if number - number != 0:
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


_from_json = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).decode
