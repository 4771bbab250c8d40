import importlib.util
import os

import pytest

from tests.contract import apart


@pytest.fixture
def needs():
    def check(*libraries):
        if missing := [name for name in libraries if not importlib.util.find_spec(name)]:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing[0]} is not installed")

    return check


@pytest.fixture(scope="package")
def with_pytorch():
    with apart.process(KERAS_BACKEND="torch", OMP_NUM_THREADS="1") as call:
        yield call


@pytest.fixture(scope="package")
def with_tensorflow():
    with apart.process(KERAS_BACKEND="tensorflow") as call:
        yield call
