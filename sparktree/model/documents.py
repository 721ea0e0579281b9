"""The format name, version and checksum that stored JSON documents share. Runs on the driver."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparktree.errors import StoreError, get_first_line


def encode_compact_json(document: Any) -> bytes:
    return json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def add_checksum(document: dict[str, Any]) -> dict[str, Any]:
    return document | {"checksum": hashlib.sha256(encode_compact_json(document)).hexdigest()}


def encode_with_checksum(document: dict[str, Any]) -> Iterator[bytes]:
    """Yield the bytes of `encode_compact_json(add_checksum(document))` in chunks.

    A long list in `document` may be an iterator over its batches.
    """
    digest = hashlib.sha256()
    for chunk in _iterate_object_members(document):
        digest.update(chunk)
        yield chunk
    digest.update(b"}")
    yield b',"checksum":' + encode_compact_json(digest.hexdigest()) + b"}"


def _iterate_object_members(members: dict[str, Any]) -> Iterator[bytes]:
    for member_index, (name, value) in enumerate(members.items()):
        yield (b"," if member_index else b"{") + encode_compact_json(name) + b":"
        if isinstance(value, Iterator):
            yield b"["
            yield from (
                b"," * bool(batch_index) + encode_compact_json(batch)[1:-1] for batch_index, batch in enumerate(value)
            )
            yield b"]"
        elif isinstance(value, dict) and any(isinstance(member, Iterator) for member in value.values()):
            yield from _iterate_object_members(value)
            yield b"}"
        else:
            yield encode_compact_json(value)


def verify_checksum(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document` without its checksum, or raise ValueError if that is absent or wrong. Layout is ignored."""
    body = {key: value for key, value in document.items() if key != "checksum"}
    if add_checksum(body)["checksum"] != document.get("checksum"):
        raise ValueError("it has been edited, and does not match its checksum")
    return body


@contextmanager
def open_document(
    content: bytes, source: str, format_name: str, max_version: int, remedy: str
) -> Iterator[dict[str, Any]]:
    """Yield the JSON document in `content`, after checking its `format_name` and `max_version`.

    A decoding error, also in the `with` block, becomes a StoreError that names the file `source` and the `remedy`.
    """
    try:
        document = json.loads(content)
        if not isinstance(document, dict) or document.get("format") != format_name:
            raise StoreError(
                f"{source} is not a {format_name.replace('-', ' ')}. Specify a directory that sparktree wrote."
            )
        if document["version"] > max_version:
            raise StoreError(
                f"{source} has format version {document['version']}, and this sparktree reads up to {max_version}. "
                "Upgrade sparktree."
            )
        yield document
    except (ValueError, LookupError, TypeError, ArithmeticError, AttributeError, RecursionError) as error:
        raise StoreError(f"{source} is damaged ({get_first_line(error)}). {remedy}.") from None
