"""Moving strands: what lies beyond a fork or above a lost entry, where Bamboo cannot go.

The holder offers some, the peer answers with what it has of each, the holder sends the rest, and a second offer
gets the receipt. Start at `giver.py`.
"""
