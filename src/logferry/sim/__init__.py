"""The deterministic simulator: the real mesh, replica and protocols, on a virtual clock, network and disk.

Start at `world.py`, which runs one scenario. `faults.py` and `chores.py` are what happens to the fleet; `watch.py`,
`custody.py` and `agreement.py` are what must hold meanwhile and afterwards.
"""
