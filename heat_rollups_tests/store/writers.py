"""Forks writers that deliver a project's *.arrived files, and kills or races them. Forking spares each the imports."""

import json
import multiprocessing
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from heat_rollups.pipeline.graph import Pipeline
from heat_rollups_tests.projects import Clock, deliver, make_project

FORK = multiprocessing.get_context("fork")


def write(folder, pieces, done):
    project = Pipeline.open(folder, Clock())
    for piece in pieces:
        deliver(project, piece)
        done.value += 1


def kill(folder, pieces, pace):
    rng, done, kills = random.Random(1), FORK.Value("i", 0, lock=False), 0
    while kills < 200 and done.value < len(pieces):
        writer = FORK.Process(target=write, args=(folder, pieces[done.value :], done))
        before = done.value
        writer.start()
        time.sleep(rng.uniform(0, 2 * pace))
        writer.kill()
        writer.join()
        assert writer.exitcode in (0, -9)
        kills += writer.exitcode == -9
        pace *= 0.8 if done.value > before else 1.1  # so that a third get a delivery through, however busy the machine
    write(folder, pieces[done.value :][:1], done)
    return {"kills": kills, "delivered": done.value}


def race(folder, pieces, pace):
    rivals = [FORK.Process(target=write, args=(folder, pieces[i::3], FORK.Value("i"))) for i in range(3)]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    return {"exit_codes": [rival.exitcode for rival in rivals]}


def main(mode, folder):
    pieces = [pq.ParquetFile(path).read(use_threads=False) for path in sorted(folder.glob("*.arrived"))]
    with TemporaryDirectory() as scratch:
        rehearsal = make_project(Path(scratch))
        deliver(rehearsal, pieces[0])
        began = time.monotonic()
        deliver(rehearsal, pieces[1])
        pace = time.monotonic() - began
        rehearsal.store.manifest.close()
    print(json.dumps({"kill": kill, "race": race}[mode](folder, pieces, pace)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
