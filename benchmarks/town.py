"""A clerk's year with a generated town: how much is held for nothing, and how much is final and wrong.

python -m benchmarks.town [SEED...]
"""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from heat_rollups_tests.town import make_town, run_the_year

METERS, DAYS = 1000, 462

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # every visit to a meter moves closed months, as it should
    for seed in map(int, sys.argv[1:] or [1]):
        town = make_town(seed, METERS, DAYS)
        with TemporaryDirectory() as scratch:
            score = run_the_year(town, Path(scratch))
        faulty, needless = np.count_nonzero(town.meters["fault"]), score.needless_rows
        print(f"Town {seed}: {METERS:,} meters for {len(needless)} months")
        print(f"  new rows on healthy meters, a month: {np.mean(needless):.1f}, and {max(needless):.0f} at most")
        print(f"  faulty meters that were never listed: {len(score.never_listed)} of {faulty} {score.never_listed}")
        print(f"  energy that is final and wrong: {score.wrong_and_final:.3%}")
        print(f"  months between two visits that wait for a person: {score.hand_read_months_waiting}")
        for read_every, share in score.in_the_wrong_month.items():
            print(f"  energy in the wrong month, read every {read_every}: {share:.1%}")
