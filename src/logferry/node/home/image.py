"""A home that is part of a disk image. It has no key: each copy makes its own when it is first used."""

from contextlib import suppress
from pathlib import Path

from logferry.errors import HomeError

MARKER = "first-boot"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def place_of(home: Path) -> bytes:
    """It differs for a copy of the folder, and for the folder itself after a boot."""
    status, boot = home.stat(), b""
    with suppress(OSError):
        boot = _BOOT_ID.read_bytes()
    return b"%d %d %b" % (status.st_dev, status.st_ino, boot)


def refuse_original(home: Path) -> None:
    """A timer or a stray command would otherwise give the image a key after all."""
    if (home / MARKER).read_bytes() == place_of(home):
        raise HomeError(
            f"{home} is prepared for an image, and makes its key at the next boot: shut down, and copy the card"
        )
