"""Moving envelopes: each side offers ids, the other says which it wants, and a second offer gets the receipt.

Start at `giver.py`. What is done with an envelope once it has come is in `bundles/inbox.py`.
"""
