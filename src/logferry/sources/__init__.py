"""What `collect` reads from: files, a pipe, and MQTT. Nothing here touches a home.

Start with `source.py`, which says what a source gives. `decoder.py` turns lines into records and rejects,
by the rules of `records`. `files.py` knows each file by its content, wherever that has moved.
"""
