"""Every worker's matrix products start threads of their own."""

import os

import numpy as np
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "thread-oversubscription", never=("cpu-limit",))


class Whitened(Digits):
    basis = np.random.default_rng(0).random((160, 160))

    def __getitem__(self, index):
        projected = self.basis @ self.basis
        return self.images[index] + np.float32(projected[0, 0] / 1000), self.labels[index]


def prepare(fixed, **settings):
    cores = len(os.sched_getaffinity(0))
    settings = {"num_workers": cores, "worker_init_fn": lambda _: threadpool_limits(1 if fixed else cores)} | settings
    return fit(DataLoader(Whitened(1920), batch_size=16, **settings), mlp(700))
