"""Sliced tensors and no loader at all."""

from tests.scenarios import Expect
from tests.scenarios.parts import fit, mlp, sliced

EXPECT = Expect("compute-bound", threads=2)


def prepare(fixed, **settings):
    return fit(sliced(60_000, 256), mlp(512), epochs=3)
