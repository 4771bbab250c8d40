"""Driving scenes: drawing them fills every core, and a small model waits."""

import os

import numpy as np
from scipy import ndimage
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect(
    "waiting-for-data", "slow-line", line="gaussian_filter", beside=("cpu-limit", "headroom"), never=("more-workers",)
)


class Scenes(Digits):
    def __getitem__(self, index):
        if self.fixed:
            return self.images[index], self.labels[index]
        canvas = np.zeros((256, 256), np.float32)
        canvas[::32, ::32] = self.images[index].reshape(8, 8)
        canvas = ndimage.gaussian_filter(canvas, 9)
        return canvas[::32, ::32].flatten(), self.labels[index]


def prepare(fixed, **settings):
    workers = {"num_workers": len(os.sched_getaffinity(0))}
    return fit(DataLoader(Scenes(800 * workers["num_workers"], fixed), batch_size=32, **workers | settings), mlp(800))
