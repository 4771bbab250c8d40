import platform

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")

# The blocks are too small for mappings of their own, and the last one keeps the heap from shrinking.
FREEING = """
import psutil

def resident_mib():
    return psutil.Process().memory_info().rss / 2**20

def freed(mib):
    return [b"x" * 2**16 for _ in range(16 * mib)][-1]
"""


def test_free_pages_are_handed_back_only_when_the_heap_has_grown(python):
    program = """
from nbmonitor.host.heap import HeapTrimmer

trimmer, before, kept = HeapTrimmer(), resident_mib(), []
trimmer.check(0)
for hour, mib in enumerate((40, 300, 280)):
    kept.append(freed(mib))
    trimmer.check(3600 * hour)
    print(resident_mib() - before)
"""
    little, grown, reused = map(float, python("-c", FREEING + program).stdout.split())
    assert (little, grown, reused) == pytest.approx((40, 0, 280), abs=15)


@pytest.mark.parametrize(
    ("first_growth", "cost_s", "freed_mib"),
    [("in_use(300)", 0.4, (0, 400)), ("freed(300)", 0.4, (0, 400)), ("freed(300)", 0.05, (400, 0))],
)
def test_a_trim_that_costs_more_than_it_frees_is_not_soon_repeated(python, first_growth, cost_s, freed_mib):
    program = f"""
import itertools, time
from nbmonitor.host.heap import HeapTrimmer

def in_use(mib):
    return [b"x" * 2**16 for _ in range(16 * mib)]

time.thread_time = itertools.count(0, {cost_s}).__next__  # 0.4 s is what a trim takes with 200,000 holes
trimmer = HeapTrimmer()
trimmer.check(0)
first = {first_growth}
trimmer.check(0)
second = in_use(300), freed(400)
for now in (1, 100):
    before = resident_mib()
    trimmer.check(now)
    print(before - resident_mib())
"""
    assert tuple(map(float, python("-c", FREEING + program).stdout.split())) == pytest.approx(freed_mib, abs=15)


@pytest.mark.slow
def test_a_monitor_does_so_while_a_model_trains(python):
    program = """
from torch.utils.data import DataLoader
import nbmonitor
from tests.support.training import Rows, train

with nbmonitor.monitor() as monitor:
    train(DataLoader(Rows(20)))
    monitor._engine._collectors.poller.stop()  # so that the next check comes after the whole growth
    monitor._engine._tick()
    before, kept = resident_mib(), freed(400)
    grown = resident_mib()
    monitor._engine._tick()
    print(grown - before, resident_mib() - before)
"""
    assert tuple(map(float, python("-c", FREEING + program).stdout.split())) == pytest.approx((400, 0), abs=40)
