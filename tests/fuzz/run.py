"""Fuzz one parser with atheris: `python tests/fuzz/run.py TARGET [libFuzzer's flags]`.

The corpus, and any input that fails, are kept in `.cache/fuzz/TARGET`.
"""

import logging
import sys
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[2]
LIMITS = ["-max_total_time=600", "-timeout=20", "-rss_limit_mb=1024", "-max_len=8192", "-print_final_stats=1"]


def main():
    sys.path.insert(0, str(ROOT / "tests"))
    with atheris.instrument_imports(include=["logferry"]):
        from support.fuzzing import TARGETS

        if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
            sys.exit(f"{__doc__}\nTargets: {' '.join(TARGETS)}")
        target = TARGETS[sys.argv[1]]
        seeds = target.seeds()
        logging.disable()
        for seed in seeds:  # brings in what is imported on first use
            target.feed(seed)
    corpus = ROOT / ".cache" / "fuzz" / sys.argv[1]
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], *LIMITS, f"-artifact_prefix={corpus}/", *sys.argv[2:], str(corpus)], target.feed
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
