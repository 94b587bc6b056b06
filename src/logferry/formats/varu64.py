"""VarU64: one byte below 248, otherwise a length byte and up to eight big-endian bytes."""

MAX = 2**64 - 1
# A pattern for a number in its shortest form.
CANONICAL = rb"[\0-\xf7]|\xf8[\xf8-\xff]" + b"".join(rb"|\x%x[^\0].{%d}" % (248 + n, n) for n in range(1, 8))

_ONE_BYTE = [bytes([value]) for value in range(248)]


class Malformed(ValueError):
    """The bytes are not a valid encoding."""


class Truncated(Malformed):
    """The bytes end too early. On a stream, more may yet come."""


def encode(value: int) -> bytes:
    if 0 <= value < 248:
        return _ONE_BYTE[value]
    if not 0 <= value <= MAX:
        raise ValueError(f"{value} is not an unsigned 64-bit number")
    width = (value.bit_length() + 7) // 8
    return bytes([247 + width]) + value.to_bytes(width)


def decode(data: bytes | bytearray, at: int = 0, *, canonical: bool = False) -> tuple[int, int]:
    """Return the number that starts at `at`, and the position after it."""
    if at >= len(data):
        raise Truncated("a number is cut off")
    first = data[at]
    if first < 248:
        return first, at + 1
    end = at + first - 246
    if end > len(data):
        raise Truncated("a number is cut off")
    value = int.from_bytes(data[at + 1 : end])
    if canonical and (value < 248 or data[at + 1] == 0):
        raise Malformed(f"the number {value} is not in its shortest form")
    return value, end
