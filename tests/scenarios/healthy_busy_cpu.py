"""Skin images: the CPU is full, and the augmenting loader is innocent."""

import numpy as np
from torch import nn
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("compute-bound", threads=2)


class Flipped(Digits):
    def __getitem__(self, index):
        image = np.kron(self.images[index].reshape(1, 8, 8), np.ones((1, 4, 4), np.float32))
        return image[:, :, :: 1 if index % 2 else -1].copy(), self.labels[index]


def prepare(fixed, **settings):
    layers = [
        nn.Conv2d(1, 48, 3),
        nn.ReLU(),
        nn.Conv2d(48, 48, 3),
        nn.ReLU(),
        nn.Conv2d(48, 48, 3),
        nn.AdaptiveAvgPool2d(2),
    ]
    return fit(DataLoader(Flipped(2400), batch_size=32), nn.Sequential(*layers, mlp(64, inputs=192)))
