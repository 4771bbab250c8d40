"""Handwriting images: a chain of augmentations, none of them the culprit, and no workers."""

import numpy as np
from scipy import ndimage
from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "more-workers", never=("slow-storage", "cpu-limit"))


class Augmented(Digits):
    def __getitem__(self, index):
        image = np.kron(self.images[index].reshape(8, 8), np.ones((4, 4), np.float32))
        image = ndimage.rotate(image, index % 15, reshape=False)
        image = ndimage.affine_transform(image, [[1, 0.1], [0, 1]], order=4)
        image = ndimage.shift(image, (0.5, -0.5), order=4)
        image = ndimage.median_filter(image, 4)
        return image[::4, ::4].copy(), self.labels[index]


def prepare(fixed, **settings):
    train_loader = DataLoader(Augmented(2400), batch_size=32, **({"num_workers": 2} if fixed else settings))
    return fit(train_loader, mlp(2200))
