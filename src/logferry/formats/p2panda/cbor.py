"""CBOR from strangers: limited in size and depth, with no tags, repeated keys or trailing bytes."""

from collections import defaultdict
from io import BytesIO
from typing import Any, NoReturn

import cbor2

from logferry.formats.varu64 import Malformed, Truncated

MAX_DEPTH = 8

UNSIGNED, NEGATIVE, BYTES, TEXT, ARRAY, MAP, TAG, SIMPLE = range(8)


def load(data: bytes, limit: int) -> Any:
    """Decode exactly one item of at most `limit` bytes. Raises `Malformed`."""
    if len(data) > limit:
        raise Malformed(f"it has {len(data)} bytes; the limit is {limit}")
    source = BytesIO(data)
    no_tags: dict[int, Any] = defaultdict(lambda: _refuse_tag)
    try:
        item = cbor2.load(
            source,
            max_depth=MAX_DEPTH,
            semantic_decoders=no_tags,
            allow_duplicate_keys=False,
            strict_hashable_types=True,
        )
    except cbor2.CBORDecodeError as error:
        raise Malformed(f"its CBOR is refused: {ascii(str(error))[1:-1][:120]}") from None
    if source.tell() != len(data):
        raise Malformed("bytes follow its CBOR")
    return item


def read_head(data: bytes | bytearray, at: int) -> tuple[int, int | None, int]:
    """An item's major type, its number or length (None if indefinite), and the position after those."""
    if at >= len(data):
        raise Truncated("its CBOR is cut off")
    major, info = divmod(data[at], 32)
    if info < 24:
        return major, info, at + 1
    if info == 31 and major not in (UNSIGNED, NEGATIVE, TAG):
        return major, None, at + 1
    if info > 27:
        raise Malformed(f"no CBOR item starts with the byte {data[at]:#x}")
    end = at + 1 + (1 << (info - 24))
    if end > len(data):
        raise Truncated("its CBOR is cut off")
    return major, int.from_bytes(data[at + 1 : end]), end


def _refuse_tag(*_: object) -> NoReturn:
    raise Malformed("its CBOR has a tag")
