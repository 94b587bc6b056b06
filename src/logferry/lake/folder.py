"""A directory or object-store prefix, in which a file appears whole or not at all."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from logferry.errors import LakeError, UsageError
from logferry.lake import missing_extra
from logferry.store.failures import cause_of
from logferry.store.files import PIECE_BYTES, sync_to_disk

try:
    import pyarrow as pa
    from pyarrow import fs
except ImportError as error:
    raise missing_extra("pyarrow", "lake") from error

Location = str | os.PathLike[str]

MAX_S3_BYTES = 10_000 * (10 << 20)  # of one object, since Arrow uploads parts of 10 MiB

_DRAFT = ".draft"
_DRAFT_NAME = re.compile(
    r"(^|/)\.[0-9a-f]{16}\.draft$"
)  # exact, since a folder of tables may hold users' files
_OBJECT_STORES = ("s3", "gcs", "abfs")  # as Arrow names them
# Options of S3FileSystem that Arrow does not read from an address, each with its name in deltalake.
_TIMEOUTS = {"connect_timeout": "connect_timeout", "request_timeout": "read_timeout"}
_VIRTUAL = "force_virtual_addressing"


class Outage(LakeError):
    """An object store failed to answer. That says nothing of the file, so it is never a finding."""


class File(NamedTuple):
    name: str
    size: int
    modified: float
    stamp: str  # changes whenever the file is written


def is_draft(name: str) -> bool:
    """Whether this is a file that is being written, or was when its writer died."""
    return _DRAFT_NAME.search(name) is not None


class Folder:
    """Names are relative, with '/' between their parts. It can be pickled, and so sent to executors."""

    def __init__(self, location: Location) -> None:
        text = os.fspath(location) if isinstance(location, os.PathLike) else location
        if not isinstance(text, str):
            raise UsageError(f"a folder is named by a path or an address, not {type(text).__name__}")
        if not text:
            raise LakeError("the path of the lake is empty")
        self._fs, root = _open_url(text) if "://" in text else (fs.LocalFileSystem(), text)
        self.is_local = isinstance(self._fs, fs.LocalFileSystem)
        self._root = os.path.realpath(os.path.expanduser(root)) if self.is_local else root.rstrip("/")
        if re.search("[\ud800-\udfff]", self._root):
            raise LakeError(f"the path {self._root!a} is not UTF-8, which Arrow and Spark need")
        self.address = self._root if self.is_local else text.partition("?")[0].rstrip("/")
        self._options = "" if self.is_local else "".join(text.partition("?")[1:])

    @property
    def url(self) -> str:
        """Opens the same folder from any process."""
        return self.address + self._options

    def __str__(self) -> str:
        return self.address

    def for_delta(self) -> tuple[str, dict[str, str]]:
        """Its address and its options, as deltalake takes them."""
        asked = dict(parse_qsl(self._options[1:]))
        if not isinstance(self._fs, fs.S3FileSystem):
            if asked:  # without them it could write to another store
                raise LakeError("deltalake takes the options of an address only for S3")
            return self.address, {}
        options, added = {"aws_region": self._fs.region}, _added_options(asked)
        options |= {its: f"{added[name] * 1000:.0f}ms" for name, its in _TIMEOUTS.items() if name in added}
        if added.get(_VIRTUAL):
            options["aws_virtual_hosted_style_request"] = "true"
        if endpoint := asked.get("endpoint_override"):
            url = endpoint if "://" in endpoint else f"{asked.get('scheme', 'https')}://{endpoint}"
            if added.get(_VIRTUAL):  # deltalake then wants the bucket in the endpoint
                url = url.replace("://", f"://{self._root.partition('/')[0]}.")
            options |= {"aws_endpoint_url": url, "aws_allow_http": str(url.startswith("http:")).lower()}
        return f"s3://{self._root}", options

    def child(self, name: str) -> "Folder":
        child = Folder.__new__(Folder)
        vars(child).update(vars(self), _root=self._path(name), address=f"{self.address}/{name}")
        return child

    def file(self, name: str) -> File | None:
        with self._explained("read", name):
            return self._described(self._fs.get_file_info(self._path(name)))

    def files(self, under: str) -> dict[str, File]:
        """Every file below a folder, by name."""
        selector = fs.FileSelector(self._path(under), allow_not_found=True, recursive=True)
        with self._explained("list", under):
            if self._fs.get_file_info(self._path(under)).type != fs.FileType.Directory:
                return {}
            found = map(self._described, self._fs.get_file_info(selector))
            return {file.name: file for file in found if file}

    def read(self, name: str, limit: int = 1 << 40) -> bytes | None:
        """None if there is no such file. Of a file longer than `limit`, only that much."""
        with self._explained("read", name):
            if self.file(name) is None:
                return None
            with suppress(FileNotFoundError), self._fs.open_input_file(self._path(name)) as file:
                return bytes(file.read(min(limit, file.size())))
        return None

    def tail(self, name: str, count: int) -> bytes:
        """A file's last bytes. Empty if there is no such file."""
        with (
            self._explained("read", name),
            suppress(FileNotFoundError),
            self._fs.open_input_file(self._path(name)) as file,
        ):
            count = min(count, file.size())
            return bytes(file.read_at(count, file.size() - count))
        return b""

    def pieces(self, name: str) -> Iterator[bytes]:
        with self._explained("read", name), self._fs.open_input_file(self._path(name)) as file:
            while piece := file.read(PIECE_BYTES):
                yield piece

    def write(self, name: str, data: bytes | Iterable[bytes]) -> None:
        """The file is durable when this returns."""
        pieces = [data] if isinstance(data, bytes) else data
        with self._explained("write", name):
            if self.is_local:
                self._write_to_disk(Path(self._path(name)), pieces)
            elif self._fs.type_name not in _OBJECT_STORES:  # such as HDFS, where a file shows while it grows
                parent = self._path(name).rpartition("/")[0]
                self._fs.create_dir(parent)
                self._stream(draft := f"{parent}/.{secrets.token_hex(8)}{_DRAFT}", pieces)
                self._fs.move(draft, self._path(name))
            else:
                # Arrow completes an upload that Ctrl-C has cut short, so it runs where no signal is heard.
                with ThreadPoolExecutor(1, "logferry-upload") as thread:
                    # Start the thread first: one whose start is interrupted is not waited for.
                    thread.submit(lambda: None).result()
                    thread.submit(self._upload, name, iter(pieces)).result()

    def require_room(self, size: int, what: str) -> None:
        if self._fs.type_name == "s3" and size > MAX_S3_BYTES:
            raise LakeError(
                f"{what} has {size:,} bytes, and Arrow writes at most {MAX_S3_BYTES:,} to an object in S3; "
                "export to a disk, or `forget` it"
            )

    def remove(self, name: str) -> None:
        with self._explained("remove", name), suppress(FileNotFoundError):
            self._fs.delete_file(self._path(name))

    def remove_all(self, under: str) -> None:
        with self._explained("remove", under), suppress(FileNotFoundError):
            self._fs.delete_dir(self._path(under))

    def _write_to_disk(self, path: Path, pieces: Iterable[bytes]) -> None:
        new_folders = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}{_DRAFT}")
        try:
            self._stream(str(draft), pieces)
            sync_to_disk(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        for changed in (path, *new_folders):
            sync_to_disk(changed.parent)

    def _upload(self, name: str, pieces: Iterator[bytes]) -> None:
        """If the store fails, or the source cannot be opened, an object of that name stays as it was."""
        first, is_cut_short = next(pieces, b""), False

        def watched() -> Iterator[bytes]:
            nonlocal is_cut_short
            yield first
            try:
                yield from pieces
            except Exception:
                is_cut_short = True
                raise

        try:
            self._stream(self._path(name), watched())
        finally:
            if is_cut_short:  # Arrow cannot call an upload off: it has completed what it had
                with suppress(LakeError):
                    self.remove(name)

    def _stream(self, path: str, pieces: Iterable[bytes]) -> None:
        with self._fs.open_output_stream(path, compression=None) as stream:
            for piece in pieces:
                stream.write(piece)

    def _described(self, info: fs.FileInfo) -> File | None:
        if not info.is_file:
            return None
        try:
            path = info.path
            # Anyone who may write a file may set its time of modification, but not its ctime.
            changed = os.stat(path).st_ctime_ns if self.is_local else info.mtime_ns
        except (FileNotFoundError, UnicodeDecodeError):
            return None
        return File(path[len(self._root) + 1 :], info.size, info.mtime_ns / 1e9, f"{info.size}@{changed}")

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = cause_of(error)
            kind = LakeError if self.is_local else Outage
            raise kind(f"cannot {verb} {self.address}/{name}: {reason}") from error


def _open_url(url: str) -> tuple[fs.FileSystem, str]:
    scheme, _, rest = url.partition("://")
    scheme = "s3" if scheme == "s3a" else scheme  # Hadoop's name for it
    if re.match(r"[^/?]*:[^?]*@", rest) or (scheme == "s3" and re.match(r"[^/?]*@", rest)):
        # It would be shown by `ps`, and kept in checkpoints.
        raise UsageError("leave the keys out of the address: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    place, _, query = rest.partition("?")
    added = _added_options(dict(parse_qsl(query))) if scheme == "s3" else {}
    query = "&".join(option for option in query.split("&") if option.partition("=")[0] not in added)
    try:
        filesystem, root = fs.FileSystem.from_uri(f"{scheme}://{place}?{query}".removesuffix("?"))
        if added:  # only what it would be pickled with says what Arrow made of the address
            filesystem = fs.S3FileSystem(**filesystem.__reduce__()[1][0] | added)
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        raise LakeError(f"cannot open {url}: {error}") from error
    return filesystem, root


def _added_options(asked: dict[str, str]) -> dict[str, Any]:
    added: dict[str, Any] = {}
    for name in asked.keys() & _TIMEOUTS:
        if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]{1,3})?", asked[name]) or not float(asked[name]):
            raise UsageError(f"{name} is a number of seconds, not {asked[name]!r}")
        added[name] = float(asked[name])
    if _VIRTUAL in asked:
        if asked[_VIRTUAL].lower() not in ("true", "false"):
            raise UsageError(f"{_VIRTUAL} is true or false, not {asked[_VIRTUAL]!r}")
        added[_VIRTUAL] = asked[_VIRTUAL].lower() == "true"
    return added
