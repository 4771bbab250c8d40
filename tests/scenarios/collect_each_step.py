"""The garbage collector is run at every step, with torch on its default threads."""

import gc

from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("host-bound", "slow-line", line="gc.collect", threads=2)


def prepare(fixed, **settings):
    def tidy(scores, labels, loss):
        gc.collect()

    return fit(DataLoader(Digits(14 * 512), batch_size=512, **settings), mlp(2200), after_step=None if fixed else tidy)
