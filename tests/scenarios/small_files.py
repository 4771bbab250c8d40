"""Small files on a mounted drive. A sleep imitates its latency; the fix copies them to local disk."""

import time

from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "slow-storage", line="time.sleep", beside=("more-workers",), never=("cpu-limit",))


class Remote(Digits):
    def __getitem__(self, index):
        if not self.fixed:
            time.sleep(0.002)
        return self.images[index], self.labels[index]


def prepare(fixed, **settings):
    return fit(DataLoader(Remote(960, fixed), batch_size=16, **settings), mlp(1500))
