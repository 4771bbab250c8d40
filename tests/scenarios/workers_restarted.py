"""Short epochs, and workers that build an index each time that they start."""

from torch.utils.data import DataLoader, get_worker_info

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "worker-restart", never=("slow-line",))


def build_index(worker):
    get_worker_info().dataset.index = sorted(str(number) for number in range(600_000))


def prepare(fixed, **settings):
    settings = {"num_workers": 1, "persistent_workers": fixed} | settings
    return fit(DataLoader(Digits(320), batch_size=32, worker_init_fn=build_index, **settings), mlp(1200), epochs=8)
