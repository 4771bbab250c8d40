"""Now and then a record comes from cold storage, which a sleep imitates, and holds up the rest."""

import time

from torch.utils.data import DataLoader

from tests.scenarios import Expect
from tests.scenarios.parts import Digits, fit, mlp

EXPECT = Expect("waiting-for-data", "uneven-batches", beside=("slow-storage",))


class MostlyCached(Digits):
    def __getitem__(self, index):
        if index % (16 * 15) == 40 and not self.fixed:
            time.sleep(0.25)
        return self.images[index], self.labels[index]


def prepare(fixed, **settings):
    return fit(DataLoader(MostlyCached(2400, fixed), batch_size=16, **{"num_workers": 2} | settings), mlp(1300))
