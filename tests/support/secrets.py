"""Looking for a secret in files, as someone with no key could."""

import re
import zlib
from collections import defaultdict
from contextlib import suppress

import pyarrow.parquet as pq
import zstandard

_UNPACKERS = {
    rb"\x28\xb5\x2f\xfd": lambda: zstandard.ZstdDecompressor().decompressobj(),
    rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b\x08": lambda: zlib.decompressobj(wbits=47),
}


def files_with(folder, *secrets):
    """For each name in `folder`, the secrets that its files hold, as they are, in hex or compressed."""
    found = defaultdict(set)
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        for text in _readings_of(path):
            for secret in secrets:
                if secret in text or secret.hex().encode() in text:
                    found[path.relative_to(folder).parts[0]].add(secret)
    return dict(found)


def _readings_of(path):
    with suppress(FileNotFoundError):
        yield (data := path.read_bytes())
        if path.suffix == ".parquet":
            yield repr(pq.ParquetFile(path).read().to_pylist()).encode()
        for start, unpacker in _UNPACKERS.items():
            for match in re.finditer(start, data):
                with suppress(zstandard.ZstdError, zlib.error):
                    yield unpacker().decompress(data[match.start() :])
