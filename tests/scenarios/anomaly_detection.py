"""Anomaly detection was switched on for debugging, and left on."""

import torch
from torch import nn
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("host-bound", "anomaly-mode", never=("slow-line",))


def prepare(fixed, **settings):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.ReLU()) for _ in range(8)), mlp(512))
    training = fit(DataLoader(Digits(9600), batch_size=32, **settings), model)

    def with_detection():
        with torch.autograd.set_detect_anomaly(not fixed):
            training()

    return with_detection
