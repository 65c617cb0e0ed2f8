"""The options that both comparisons of a large record with a small one take."""

import argparse
from pathlib import Path


def parse(parser: argparse.ArgumentParser, fewest: int, rounds: int) -> argparse.Namespace:
    parser.add_argument("--small", type=int, default=100_000, help="records (default: 100000)")
    parser.add_argument("--large", type=int, default=1_000_000, help="records (default: 1000000)")
    parser.add_argument("--rounds", type=int, default=rounds, help=f"timed (default: {rounds})")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be measured")
    parser.add_argument("--json", action="store_true", help="print the raw figures")
    options = parser.parse_args()
    if not fewest <= options.small < options.large or options.rounds < 1:
        parser.error(f"--small must be from {fewest} to below --large, and --rounds at least 1")
    return options
