"""The same, with workers added in the hope that they would help."""

from tests.scenarios import Expect, rows_in_memory

EXPECT = Expect("waiting-for-data", "row-by-row", never=("slow-line", "cpu-limit"))


def prepare(fixed, **settings):
    return rows_in_memory.prepare(fixed, **{"num_workers": 1} | settings)
