"""What `collect` reads from: files, a pipe, and MQTT. Nothing here touches a home.

Start with `sinks.py`, which says what a source gives. `decoder.py` turns lines into records and rejects,
by the rules of `records`. `files.py` reads the files that `patterns.py` lists, and knows each by its content
(`places.py`). `growth.py` is the same for `append --new`.
"""
