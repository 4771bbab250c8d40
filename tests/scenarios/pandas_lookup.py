"""Credit default: an LSTM under tqdm, whose loader searches a data frame for every customer."""

import io

import numpy as np
import pandas as pd
from torch import nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from tests.scenarios import Expect
from tests.scenarios.parts import fit

EXPECT = Expect("waiting-for-data", "slow-line", line="self.frame[self.frame.id == key]", never=("slow-storage",))


class Statements(Dataset):
    def __init__(self, fixed):
        values = np.random.default_rng(0).random((13 * 3000, 8), np.float32)
        self.frame = pd.DataFrame(values).assign(id=np.arange(len(values)) // 13)
        self.groups = dict(enumerate(values.reshape(-1, 13, 8))) if fixed else None

    def __len__(self):
        return 3000

    def __getitem__(self, key):
        if self.groups:
            return self.groups[key], key % 2
        rows = self.frame[self.frame.id == key].iloc[:, :8].to_numpy(copy=True)
        return rows, key % 2


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 192, batch_first=True), nn.Linear(192, 2)

    def forward(self, rows):
        return self.head(self.lstm(rows)[0][:, -1])


def prepare(fixed, **settings):
    train_loader = DataLoader(Statements(fixed), batch_size=32, **settings)
    return fit(tqdm(train_loader, file=io.StringIO()), Scorer())
