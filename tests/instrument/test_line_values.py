"""Which lines of a loop are the model's own work, and what is said of those that are not."""

import copy
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import nbmonitor
from nbmonitor.instrument.pytorch.line_values import kind_on_cpu, values_on
from nbmonitor.line_profiler.operands import instructions_of
from tests.support.results import finding, only_run
from tests.support.timed_loops import turns
from tests.support.training import Net, sgd


def values_of(line, in_function):
    out = torch.ones(3, 2, requires_grad=True) * 2
    scope = {"torch": torch, "copy": copy, "here": lambda: sys._getframe(1)}
    given = {"out": out, "outs": [out], "y": torch.ones(3), "i": 0, "right": 0, "kept": [], "model": Net()}
    if in_function:  # whose variables have instructions of their own
        exec(f"def step({', '.join(given)}):\n    {line}\n    return here()", scope)
        return values_on(scope["step"](**given), 2, on_gpu=False)
    exec(f"{line}\nframe = here()", scope := scope | given)
    return values_on(scope["frame"], 1, on_gpu=False)


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("right += sum(out.argmax(1) == y)", "host"),
        ("right += sum(y == torch.argmax(out, dim=1))", "host"),
        ("right += sum(torch.max(out, 1)[1] == y)", "host"),
        ("if out[i].argmax() == y[i]: right += 1", "host"),
        ("if y[i] < out[i, 0]: right += 1", "host"),
        ("kept.extend(outs[0].argmax(1))", "host"),
        ("_, right = torch.max(out[i], 0)", "host"),
        ("right = out[i].topk(1).indices", "host"),
        ("loss, _ = torch.max(out[i], 0)", "model"),
        ("loss = (out[:, 0] * (y > 0)).sum()", "model"),
        ("loss = (out * (out > 0)).sum()", "model"),
        ("loss = out[y.argmax()]", "model"),
        ("loss = y.long().mul(out[:, 0])", "model"),
        ("loss = torch.eq(y, y).mul(out[:, 0])", "model"),
        ("kept.append(out.sum() if i == 0 else out.mean())", "model"),
        ("loss = out.sum(); right = right > 0", "model"),
    ],
)
def test_a_line_that_only_scores_the_results_is_not_the_models(line, kind, in_function):
    assert values_of(line, in_function).kind == kind


@pytest.mark.parametrize(
    ("line", "makes_model"), [("fast = copy.deepcopy(model)", True), ("z = model(y.new_ones(4))", False)]
)
def test_a_line_that_makes_a_model_is_known(line, makes_model):
    assert values_of(line, in_function=True).makes_model is makes_model


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        ("torch.randn(3).to(device)", ["host", None]),
        ("table[:2].float().to(device)", ["cpu-tensors", "cpu-tensors", None]),
        ("torch.tensor(array @ array, device=on_gpu.device)", ["host", "sync"]),
        ("torch.tensor(array, dtype=torch.half).to(device=device)", ["host", None]),
        ("on_gpu.abs() * table.to(device)", [None, None, None]),
        ("torch.zeros(3, device=device), array.copy()", [None, "host"]),
        ("noise = torch.randn(3)", ["host"]),
        ("noise = torch.randn(3, **options)", [None]),
    ],
)
def test_the_parts_of_a_line_that_work_on_the_cpu_are_told_from_the_rest(line, kinds):
    scope = {"torch": torch, "here": lambda: sys._getframe(1), "array": np.ones((3, 3)), "table": torch.ones(3)}
    scope |= {"device": "meta", "on_gpu": torch.ones(3, device="meta"), "options": {"device": "meta"}}
    exec(f"{line}\nframe = here()", scope)
    frame = scope["frame"]
    line_copies = values_on(frame, 1, on_gpu=True).kind == "copy"
    on_line = (each for at, each in instructions_of(frame.f_code, "") if at == 1)
    parts = [each.offset for each in on_line if each.opname.startswith(("CALL", "BINARY_"))]
    assert [kind_on_cpu(frame, offset, line_copies) for offset in parts] == kinds


def count_by_example(out, y, kept):
    right = 0
    for index in range(len(y)):
        if out[index].argmax() == y[index]:
            right += 1


def count_with_sum(out, y, kept):
    return sum(out.argmax(1) == y)


def keep_rows(out, y, kept):
    kept["rows"][:] = []
    kept["rows"].extend(y)


def keep_in_a_table(out, y, kept):
    table = kept["table"]
    table.loc[len(table)] = 1.0


def after_each_step(work, device):
    model, x, y = Net().to(device), torch.ones(2000, 4).to(device), torch.zeros(2000).to(device)
    optimizer, kept = sgd(model), {"rows": [], "table": pd.DataFrame({"loss": [1.0] * 1_000_000})}
    with nbmonitor.monitor() as monitor:
        for _ in turns(1.5):
            out = model(x)
            out.sum().backward()
            optimizer.step()
            work(out, y, kept)
    return only_run(monitor)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "line", "advice"),
    [
        (count_by_example, "if out[index]", "whole batch"),
        (count_with_sum, "return sum(", ".sum(0)"),
        pytest.param(keep_rows, ".extend(y)", "torch.cat", marks=pytest.mark.long),
        pytest.param(keep_in_a_table, "table.loc", "in a list", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.long)])
def test_work_on_single_results_is_named_with_its_cure(work, line, advice, device, request):
    if device == "cuda":
        request.getfixturevalue("gpu")
    run = after_each_step(work, device)
    found = finding(run, "slow-line")
    assert (run["verdict"], line in found["title"], advice in found["fix"]) == ("host-bound", True, True)


@pytest.mark.slow
def test_a_function_of_torchs_on_the_results_of_inference_is_no_call_of_the_model():
    model, x = Net(), torch.ones(300, 4)
    with nbmonitor.monitor() as monitor, torch.no_grad():
        for _ in turns(1.5):
            scores = model(x)
            for row in scores:
                torch.nn.functional.softmax(row.repeat(500), dim=0)
    run = only_run(monitor)
    assert (run["verdict"], "whole batch" in finding(run, "slow-line")["fix"]) == ("host-bound", True)


@pytest.mark.slow
def test_a_copy_of_the_model_is_no_batch():
    model, x = torch.nn.Linear(4, 2), torch.ones(2, 4)
    model.vocabulary = [[number] for number in range(3000)]
    with nbmonitor.monitor() as monitor:
        for _ in turns(1.5):
            fast = copy.deepcopy(model)
            fast(x).sum().backward()
            sgd(fast).step()
    run = only_run(monitor)
    assert (run["verdict"], "deepcopy" in finding(run, "slow-line")["title"]) == ("host-bound", True)
