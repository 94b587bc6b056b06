"""Encode, hash, sign and verify. The node and Spark call the same code."""
