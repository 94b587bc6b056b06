"""p2panda's data: entries, operations, schemas and documents. See docs/p2panda.md."""
