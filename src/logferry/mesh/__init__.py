"""A node's decisions, without I/O: bytes, time and finished jobs in; bytes and new jobs out."""
