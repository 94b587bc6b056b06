"""The deterministic simulator: the real mesh, replica and protocols, on a virtual clock, network and disk."""
