"""p2panda's data: entries, operations, schemas and documents. See docs/spec/p2panda.md."""
