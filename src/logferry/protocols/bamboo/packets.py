"""The first bytes of the data channel's packets."""

SWITCH = 0
NOTIFY_ONE = 2
NOTIFY_MANY = 3
TOO_SMALL = 4
TOO_LARGE = 5
UNAVAILABLE = 6
SKIP_BYTES = 7
RAW = 8
COMPRESSED = 9
APOLOGY = 16
CANCELLED = 32
METADATA = 128
END_METADATA = 129

MAX_COMPRESSED_BYTES = 1 << 20  # of one packet, before or after decompression
