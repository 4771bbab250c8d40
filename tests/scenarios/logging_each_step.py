"""A log call that waits for its server at every step, which a sleep imitates."""

import itertools
import time

from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("host-bound", "slow-line", line="time.sleep", never=("slow-loader", "slow-storage"))


def prepare(fixed, **settings):
    steps = itertools.count(1)

    def log(scores, labels, loss):
        if not fixed or next(steps) % 50 == 0:
            time.sleep(0.012)

    return fit(DataLoader(Digits(3200), batch_size=32, **{"num_workers": 1} | settings), mlp(1200), after_step=log)
