"""Does merging a job take time linear in its data? Run: python -m benchmarks.merging"""

import os
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import nbmonitor
from nbmonitor.faults import Faults
from nbmonitor.recording.journal import Journal
from nbmonitor.recording.membership import Membership
from tests.support.long_run import LongRun

RANKS, ROUNDS, PER_MACHINE = (4, 8, 16, 32, 64), 5, 4


def write_job(folder, recording, ranks):
    os.environ["NBMONITOR_DIR"] = str(folder)
    for rank in range(ranks):
        member = Membership("job", str(rank // PER_MACHINE), "launch", rank, ranks, PER_MACHINE)
        journal = Journal(lambda: None, Faults(), member)
        journal.write(replace(recording, started_at=3600.0 * rank), closed=True)
    return sum(path.stat().st_size for path in folder.iterdir())


def report_s(folder, ranks):
    began = time.process_time()
    job = nbmonitor.load(folder)
    job.export(folder.with_suffix(".html"))
    assert sum(rank.steps is not None for rank in job.summary().runs[0].ranks) == ranks
    return time.process_time() - began


def main():
    run = LongRun(poll_s=5.0)
    run.train(3600)
    run.recorder.close()
    with tempfile.TemporaryDirectory() as root:
        folders = {ranks: Path(root, str(ranks)) for ranks in RANKS}
        sizes = {ranks: write_job(folder, run.recorder.recording(), ranks) for ranks, folder in folders.items()}
        rounds = [{ranks: report_s(folder, ranks) for ranks, folder in folders.items()} for _ in range(ROUNDS)]
    for ranks, size in sizes.items():
        seconds = statistics.median(each[ranks] for each in rounds)
        print(f"{ranks:>3} ranks: {size / 1e6:5.1f} MB, {seconds:5.2f} s, {seconds / size * 1e6:.2f} s for each MB")


if __name__ == "__main__":
    main()
