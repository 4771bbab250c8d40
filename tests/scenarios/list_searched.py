"""Every item is looked for in a long list, on a line that makes no call."""

import torch
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "slow-line", line="in self.held_out")


class Filtered(Digits):
    def __init__(self, fixed):
        super().__init__(2400)
        self.held_out = (set if fixed else list)(range(10_000, 80_000))

    def __getitem__(self, index):
        weight = 0.0 if index in self.held_out else 1.0
        image = torch.from_numpy(self.images[index])
        return image * weight, self.labels[index]


def prepare(fixed, **settings):
    return fit(DataLoader(Filtered(fixed), batch_size=32, **settings), mlp(1300))
