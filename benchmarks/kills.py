"""A serving process, killed at random moments of asks, feedback, duels, snapshots and erasure. The model is scripted.

python benchmarks/kills.py [--times N]
"""

import argparse
import sys
import tempfile
from dataclasses import astuple
from pathlib import Path

from common import table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import killing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "killed.db")
        record = killing.kill_often(db, options.times)
        tallies = killing.tallies(db, record)
        table(["Killed during", "Times"], record.hits.most_common())
        table(["", "Acknowledged", "Lost", "Counted twice"], ([name, *astuple(each)] for name, each in tallies.items()))
        print("Other faults:", killing.other_faults(db, record) or "none")


if __name__ == "__main__":
    main()
