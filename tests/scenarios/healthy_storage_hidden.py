"""Slow storage, imitated by a sleep, that enough workers hide."""

from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import fit, mlp
from tests.scenarios.small_files import Remote

EXPECT = Expect("compute-bound")


def prepare(fixed, **settings):
    return fit(DataLoader(Remote(2560), batch_size=32, num_workers=4), mlp(3000))
