"""Real leaks, each for a few seconds."""

import shutil

import pytest
import torch
from torch.utils.data import DataLoader

import nbmonitor
from tests.support.results import finding, only_run
from tests.support.training import Net, Rows, train


class Hoarding(Rows):
    """Each worker keeps ever more of its own, as it does when it touches a large Python list."""

    def __init__(self, size):
        super().__init__(size)
        self.kept = []

    def __getitem__(self, index):
        self.kept.append(b"x" * 3_000_000)
        return super().__getitem__(index)


@pytest.mark.alone
def test_workers_that_grow():
    with nbmonitor.monitor() as monitor:
        train(DataLoader(Hoarding(600), num_workers=1), Net(0.02))
    assert finding(only_run(monitor), "ram-growth")["evidence"].startswith("The workers grow")


@pytest.mark.skipif(shutil.disk_usage("/dev/shm").free < 2**30, reason="needs 1 GiB in /dev/shm")
@pytest.mark.alone
def test_batches_that_are_kept_fill_shared_memory():
    kept, model = [], Net(0.03)
    loader = DataLoader(Rows(280), num_workers=1, collate_fn=lambda _: torch.ones(500_000))
    with nbmonitor.monitor() as monitor:
        for batch in loader:
            kept.append(batch)
            model(batch[:4])
    assert finding(only_run(monitor), "shm-low")["title"].startswith("At this rate, /dev/shm would have been full")
