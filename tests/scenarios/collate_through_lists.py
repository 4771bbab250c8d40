"""The collate function takes every number through a Python list."""

import numpy as np
import torch
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "slow-line", line="tolist", never=("row-by-row",))


def through_lists(rows):
    images = torch.tensor([np.tile(image, 32).tolist() for image, _ in rows])
    return images, torch.tensor([label for _, label in rows])


def stacked(rows):
    images = torch.from_numpy(np.tile(np.stack([image for image, _ in rows]), 32))
    return images, torch.tensor([label for _, label in rows])


def prepare(fixed, **settings):
    train_loader = DataLoader(Digits(8000), batch_size=64, collate_fn=stacked if fixed else through_lists, **settings)
    return fit(train_loader, mlp(384, inputs=2048))
