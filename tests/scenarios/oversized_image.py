"""A large photograph is decoded for every thumbnail, inside a worker."""

from importlib.resources import files

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "slow-line", line="Image.open")


class Thumbnails(Digits):
    path = files("sklearn.datasets.images") / "china.jpg"
    small = Image.open(path).convert("L").resize((8, 8))

    def __getitem__(self, index):
        image = self.small if self.fixed else Image.open(self.path).convert("L").resize((8, 8))
        return np.asarray(image, np.float32).flatten() / 255, self.labels[index]


def prepare(fixed, **settings):
    return fit(DataLoader(Thumbnails(800, fixed), batch_size=16, **{"num_workers": 1} | settings), mlp(1800))
