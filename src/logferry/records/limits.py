"""Every bound on what `append` reads."""

MAX_RECORD_BYTES = 16 * 2**20
MAX_DEPTH = 64
MAX_ROW_LINES = 100_000
MAX_COLUMNS = 4096
MAX_NAME_LENGTH = 1024

TOO_LARGE = f"larger than the limit of {MAX_RECORD_BYTES // 2**20} MiB"
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
