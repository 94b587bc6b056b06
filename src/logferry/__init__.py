"""Signed, append-only logs, from unreliable devices into Apache Spark."""
