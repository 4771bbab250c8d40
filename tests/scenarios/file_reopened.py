"""A whole array file is read again for every row of it."""

import numpy as np
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "slow-line", line="np.load", never=("slow-storage",))


class FromFile(Digits):
    def __init__(self, fixed):
        super().__init__(2400, fixed)
        np.savez("digits.npz", images=self.images)

    def __getitem__(self, index):
        images = self.images if self.fixed else np.load("digits.npz")["images"]
        return images[index], self.labels[index]


def prepare(fixed, **settings):
    return fit(DataLoader(FromFile(fixed), batch_size=32, **settings), mlp(1300))
