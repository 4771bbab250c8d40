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

    # No workers: where idle cores wake slowly, a worker's hand-over after each sleep is a real second cause.
    return fit(DataLoader(Digits(3200), batch_size=32, **settings), mlp(1200), after_step=log)
