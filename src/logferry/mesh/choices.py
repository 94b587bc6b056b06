"""What a user can choose of a link. Settings import it, so it imports nothing."""

from typing import Literal

Compression = Literal["auto", "on", "off"]
Verify = Literal["all", "chain"]
