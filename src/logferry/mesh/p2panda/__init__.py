"""p2panda's logs on a native link, in p2panda's own messages."""
