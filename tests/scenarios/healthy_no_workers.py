"""No workers, on a loader that nobody waits for, under tqdm and with the loss read at each step."""

import io

from torch.utils.data import DataLoader
from tqdm import tqdm

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("compute-bound")


def prepare(fixed, **settings):
    bar = tqdm(DataLoader(Digits(6400), batch_size=32), file=io.StringIO())
    return fit(bar, mlp(1400), after_step=lambda scores, labels, loss: bar.set_postfix(loss=loss.item(), refresh=False))
