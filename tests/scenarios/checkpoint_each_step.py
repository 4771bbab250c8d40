"""The model is saved at every step."""

import itertools

import torch
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("host-bound", "slow-line", line="torch.save")


def prepare(fixed, **settings):
    model, steps = mlp(700), itertools.count(1)

    def save(scores, labels, loss):
        if not fixed or next(steps) % 300 == 0:
            torch.save(model.state_dict(), "checkpoint.pt")

    return fit(DataLoader(Digits(4800), batch_size=16, **settings), model, after_step=save)
