"""p2panda's logs on a native link, in p2panda's own messages.

Start with `replication.py`. `supply.py` sends records, and `intake.py` stores those that come.
"""
