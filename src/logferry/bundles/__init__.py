"""Bundles and proofs: files that carry entries where there is no network. See docs/spec/bundles.md."""
