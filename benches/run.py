"""Runs us beside our peers, and prints ratios. `make bench` calls this."""

import argparse
from importlib import import_module
from pathlib import Path

from harness import Setup

SUITES = [
    "jobs",
    "race",
    "batches",
    "transforms",
    "pretraining",
    "chats",
    "images",
    "augment",
    "vision_language",
    "cores",
    "workers",
    "disk",
    "hashes",
    "write",
    "convert",
    "in_place",
    "order",
    "mixture",
    "start",
    "cache",
    "ranges",
    "sizes",
    "peer_cache",
    "plan",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cache", type=Path, required=True, help="where data and peers are kept")
parser.add_argument("--bin", type=Path, required=True, help="where the Rust programs are")
parser.add_argument("--only", choices=SUITES, nargs="+", default=SUITES)
options = parser.parse_args()
for suite in options.only:
    import_module(f"bench_{suite}").run(Setup(options.cache, options.bin))
