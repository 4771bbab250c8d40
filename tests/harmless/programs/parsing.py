"""Parses code all the time, as IPython and AutoGraph do, while the monitor has new files of the user's to read."""

import ast
import gc
import time
import warnings
from pathlib import Path

import torch

TRAINING = r"""
for _ in range(6):
    x = ones(parsed("\d"))
    model(x).sum().backward()
    optimizer.step()
"""
failures = []


def parsed(_):
    ends_at = time.monotonic() + 0.03
    while time.monotonic() < ends_at:
        try:
            ast.parse("total = [[1, 2], [3, 4]]\n" * 300)
        except SystemError as error:
            failures.append(error)
    return 2


gc.freeze()
gc.callbacks.append(lambda *_: None)  # as JAX does, so that another thread can run in the middle of any collection
model = torch.nn.Linear(2, 2)
names = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1), "ones": torch.ones, "parsed": parsed}
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    for number in range(20):
        Path(f"cell_{number}.py").write_text(source := f"{TRAINING}# {number}")
        exec(compile(source, Path(f"cell_{number}.py").resolve(), "exec"), names)
print(len(failures), sum("escape" in str(each.message) for each in seen))
