import random
import time

from support.commands import eventually, json_lines


def test_a_growing_file_yields_each_row_once_however_often_it_is_killed(home, tmp_path):
    cli, file, rows = home("device"), tmp_path / "log.csv", 4000
    chance, wal = random.Random(1), cli.home / "logferry.db-wal"
    text = "n,padding\n" + "".join(f"{n},{'x' * 1000}\n" for n in range(5 * rows))
    file.touch()
    exits = []
    for size in range(len(text) // 5 - 7, len(text), len(text) // 5):  # each ends in half a line
        with file.open("a") as logger:
            logger.write(text[file.stat().st_size : size])
        before = wal.stat().st_mtime_ns if wal.exists() else 0

        def is_writing(before=before):
            return wal.exists() and wal.stat().st_size and wal.stat().st_mtime_ns > before

        with cli.start("append", "readings", file, "--new") as process:
            eventually(lambda process=process: process.poll() is not None or is_writing())
            time.sleep(chance.choice([0, 0, 0.1]))
        exits.append(process.returncode)
        if chance.random() < 0.5:
            cli("append", "readings", file, "--new")
    assert -9 in exits
    file.write_text(text)
    cli("append", "readings", file, "--new")
    assert cli.json("append", "readings", file, "--new") == {"appended": 0}
    assert [row["n"] for row in json_lines(cli("cat").stdout)] == list(range(5 * rows))
