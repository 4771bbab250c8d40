"""torch swaps weights to convert or load tensor subclasses, and refuses if anything else refers to them."""

import weakref

import pytest
import torch
from torch.utils.data import DataLoader

import nbmonitor
from tests.support.training import Net, sgd

pytestmark = pytest.mark.skipif(not hasattr(torch.utils, "swap_tensors"), reason="this torch swaps no tensors")


@pytest.fixture(autouse=True)
def swapping(monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)


@pytest.mark.parametrize("update", ["optimizer", "accumulated", "by hand", "none"])
def test_weights_can_be_swapped_at_any_step_and_afterwards(update):
    model, rows = Net(0.002), torch.ones(80, 4)
    optimizer, saved = sgd(model), Net().state_dict()
    with nbmonitor.monitor():
        for number, x in enumerate(DataLoader(rows, batch_size=2), 1):
            model(x).sum().backward()
            if update == "optimizer" or (update == "accumulated" and number % 8 == 0):
                optimizer.step()
            with torch.no_grad():
                for weight in model.parameters() if update == "by hand" else ():
                    weight -= 0.01 * weight.grad
            model.double().float().load_state_dict(saved)
    assert model.double().head.weight.equal(saved["head.weight"].double())
    assert weakref.getweakrefs(rows) == []


def test_a_tensor_that_serves_as_data_set_and_sampler_can_be_swapped():
    tensors = torch.ones(8, 4), torch.arange(8)
    with nbmonitor.monitor():
        assert len(list(DataLoader(tensors[0], sampler=tensors[1], batch_size=None))) == 8
        for tensor in tensors:
            torch.utils.swap_tensors(tensor, torch.zeros(3))
    assert [len(tensor) for tensor in tensors] == [3, 3]
