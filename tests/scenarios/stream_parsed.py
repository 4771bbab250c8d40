"""An iterable data set, in a worker, whose helper parses far more than it needs."""

import json

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from tests.scenarios import Expect
from tests.scenarios.parts import digits, fit, mlp

EXPECT = Expect("waiting-for-data", "slow-line", line="json.loads")
RECORD = json.dumps({"history": [{"at": number, "value": number / 7} for number in range(1200)]})


def weight_of(record):
    return len(json.loads(record)["history"]) / 1200


class Events(IterableDataset):
    def __init__(self, fixed):
        self.fixed, self.rows = fixed, list(zip(*digits(2400), strict=True))

    def __iter__(self):
        worker = get_worker_info()
        for image, label in self.rows[worker.id :: worker.num_workers]:
            yield image * np.float32(1 if self.fixed else weight_of(RECORD)), label


def prepare(fixed, **settings):
    return fit(DataLoader(Events(fixed), batch_size=32, **{"num_workers": 1} | settings), mlp(1400))
