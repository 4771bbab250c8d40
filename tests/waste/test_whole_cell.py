"""The time outside the steps, and the units of inference."""

import importlib.util
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import nbmonitor
from nbmonitor.diagnosis import library_advice
from nbmonitor.diagnosis.summary import summarize
from nbmonitor.instrument.evaluation import NAMED_SO
from nbmonitor.recording import file, run_history, run_recorder
from nbmonitor.views import text
from tests.support.kernel import IMPORTS, LOAD, execute, printed
from tests.support.results import codes, finding, only_run
from tests.support.training import Net, Rows, train
from tests.waste.workloads import WRITER, generation, pretrained, scoring, texts


def features(seconds):
    time.sleep(seconds)


def test_features_that_are_made_again_for_each_fold(monkeypatch):
    monkeypatch.setattr(run_recorder, "GAP_S", 1.0)
    with nbmonitor.monitor(interval=0.1) as monitor:
        for _ in range(3):
            features(2.0)
            train(DataLoader(Rows(10)), Net(0.01))
        time.sleep(1.0)
    run = only_run(monitor)
    split, found = run["activities_s"], finding(run, "slow-line")
    assert sum(split.values()) == pytest.approx(run["total_s"])
    assert (split["preparing"] >= 6, split["other"] >= 1, split["evaluating"]) == (True, True, 0)
    assert "`time.sleep(seconds)`" in found["title"]
    assert "each of 3 stretches" in found["evidence"]
    assert found["speedup"]["low"] <= run["total_s"] / (run["total_s"] - 4) <= found["speedup"]["high"]
    assert [line["activity"] for line in run["activity_lines"]][:2] == ["preparing", "other"]
    saved = summarize(file.read(monitor._engine.journal.path)).to_dict()["runs"][0]
    assert saved["activity_lines"] == run["activity_lines"]


@pytest.mark.parametrize(("file", "is_imported"), [("utils.py", True), ("configuration_utils.py", False)])
def test_loading_the_code_or_the_settings_for_generating_is_no_evaluation(file, is_imported, tmp_path):
    path = tmp_path / "site-packages" / "transformers" / "generation" / file
    path.parent.mkdir(parents=True)
    path.write_text("pool.submit(poll).result()")
    spec = importlib.util.spec_from_file_location("stand_in", path)
    module = importlib.util.module_from_spec(spec)
    with ThreadPoolExecutor(1) as module.pool, nbmonitor.monitor(interval=60) as monitor:
        module.poll = lambda: (time.sleep(0.3), monitor._engine._collectors.hooks.collect())
        spec.loader.exec_module(module) if is_imported else exec(spec.loader.get_code("stand_in"), vars(module))
        train(DataLoader(Rows(10)))
    assert only_run(monitor)["activities_s"]["evaluating"] == 0


def test_a_quick_line_that_one_poll_fell_on_is_not_listed():
    with ThreadPoolExecutor(1) as pool, nbmonitor.monitor(interval=60) as monitor:

        def poll():
            time.sleep(0.3)
            monitor._engine._collectors.hooks.collect()

        pool.submit(poll).result()  # once
        for _ in range(2):
            pool.submit(poll).result()  # twice
        train(DataLoader(Rows(10)))
    assert [line["source"].split()[-1] for line in only_run(monitor)["activity_lines"]] == ["twice"]


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_long_cell_that_trains_nothing(has_gpu, monkeypatch, request):
    monkeypatch.setattr(run_history, "LONG_CELL_S", 2.0)
    if has_gpu:
        request.getfixturevalue("gpu")
    with nbmonitor.monitor(interval=0.1) as monitor:
        train(DataLoader(Rows(30)), Net(0.04))
        monitor._engine.begin_run("short")
        features(0.5)
        monitor._engine.begin_run("long")
        features(3.5)
    trained, run = monitor.summary().to_dict()["runs"]
    assert (run["name"], run["verdict"]) == ("long", "host-bound" if has_gpu else "unknown")
    assert run["gpu_lost_s"] == (pytest.approx(run["total_s"]) if has_gpu else None)
    assert "time.sleep(seconds)" in finding(run, "slow-line")["title"]
    status = text.status(monitor._engine.diagnoser.report(monitor._engine.recording()))
    assert status.startswith(f"nbmonitor: {trained['name']}: {trained['headline']}")
    assert "Since then, long has run for" in status


def test_validation_on_a_loader_counts_as_evaluating_even_with_gradients_on():
    model, loader, held_back = Net(0.01), DataLoader(Rows(10)), DataLoader(Rows(20))
    with nbmonitor.monitor() as monitor:
        evaluating_s = 0.0
        for _ in range(6):
            train(loader, model)
            began = time.perf_counter()
            for x, _ in held_back:
                model(x)
            evaluating_s += time.perf_counter() - began
    run = only_run(monitor)
    assert run["activities_s"]["evaluating"] == pytest.approx(evaluating_s, rel=0.1)
    assert "on held_back 6 times" in finding(run, "frequent-evaluation")["evidence"]


@pytest.mark.parametrize("switches_mode", [True, False])
def test_a_call_in_eval_mode_counts_as_evaluating_with_no_loader_and_gradients_on(switches_mode):
    def report():  # its own source has no backward pass, so only the mode can tell
        scores = [model.train(not switches_mode)(x) for _ in range(3)]
        assert len(scores) == 3

    model, x = Net(0.01), torch.ones(2, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with nbmonitor.monitor() as monitor:
        for _ in range(40):
            model.train()(x).sum().backward()
            optimizer.step()
            report()
    assert ("frequent-evaluation" in codes(only_run(monitor)["findings"])) == switches_mode


def test_a_call_that_nothing_learns_from_counts_as_evaluating_in_any_mode():
    model, x = Net(0.01), torch.ones(2, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with nbmonitor.monitor(interval=0.1) as monitor:
        for _ in range(40):
            model(x).sum().backward()
            optimizer.step()
            scores = [model(x) for _ in range(3)]
    assert len(scores) == 3
    assert "scores = " in finding(only_run(monitor), "frequent-evaluation")["evidence"]


def test_calls_that_are_learnt_from_do_not_count_as_evaluating_whatever_their_name():
    model, x = Net(0.01), torch.ones(2, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with nbmonitor.monitor(interval=0.1) as monitor:
        for _ in range(30):
            loss = model(x).sum()
            scores = [model(x) for _ in range(3)]
            (loss + sum(scores).sum()).backward()
            optimizer.step()
    assert only_run(monitor)["activities_s"]["evaluating"] == 0


@pytest.mark.parametrize(("epochs", "severity"), [(6, "critical"), (2, "info")])
def test_validation_on_single_examples_is_told_to_batch_them(epochs, severity):
    model, loader, held_back = Net(0.01), DataLoader(Rows(20), batch_size=2), DataLoader(Rows(120 // epochs))
    with nbmonitor.monitor() as monitor:
        for _ in range(epochs):
            train(loader, model)
            for x, _ in held_back:
                model(x)
    run = only_run(monitor)
    found = finding(run, "frequent-evaluation")
    assert "held_back also gives one example at a time" in found["fix"]
    assert (found["severity"], "evaluation found no waste" in run["headline"]) == (severity, False)


@pytest.mark.parametrize(
    ("line", "is_named"), [("model.to(dev)", False), ("loss_on(dev_loader)", True), ("loss_on(x_dev)", True)]
)
def test_a_device_called_dev_is_no_data_set(line, is_named):
    assert bool(NAMED_SO.search(line)) is is_named


def test_a_loader_that_is_begun_anew_for_each_step_is_trained_on_and_named():
    model, loader = Net(0.01), DataLoader(Rows(20), num_workers=1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with nbmonitor.monitor() as monitor:
        ends_at = time.monotonic() + 1.5
        for step in itertools.count():
            model(next(iter(loader))[0]).sum().backward()
            optimizer.step()
            if step > 12 and time.monotonic() > ends_at:
                break
    run = only_run(monitor)
    assert run["activities_s"]["evaluating"] == 0
    assert codes(run["findings"], alarms_only=True)[0] == "loader-restart"
    assert "worker-restart" not in codes(run["findings"])


def test_the_few_long_steps_of_lbfgs_get_a_verdict():
    model, x = Net(0.1), torch.randn(8, 4)
    optimizer = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=15, tolerance_grad=0, tolerance_change=0)

    def closure():
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        return loss

    with nbmonitor.monitor() as monitor:
        for _ in range(3):
            optimizer.step(closure)
    run = only_run(monitor)
    assert (run["steps"], run["verdict"], codes(run["findings"], alarms_only=True)) == (3, "compute-bound", [])


def test_before_and_after_counts_the_tokens_that_were_generated(needs):
    needs("transformers")
    tokenizer, model = pretrained("AutoModelForCausalLM", WRITER)
    with nbmonitor.monitor() as monitor:
        for size in (1, 6):
            monitor._engine.begin_run(f"{size} at a time")
            generation(tokenizer, model, texts(6), size, 14)()
    before, after = monitor.summary().runs
    for run in (before, after):
        active_s = run.duration_s - run.time_s.between
        assert (run.tokens_per_s * active_s, run.samples_per_s * active_s) == pytest.approx((6 * 14, 6))
    assert (after.comparison.unit, after.comparison.finding) == ("tokens/s", "one-at-a-time")
    assert after.comparison.gain > 1 > after.steps_per_s / before.steps_per_s


def test_tokens_leave_out_the_padding(needs):
    needs("transformers")
    (tokenizer, model), inputs = pretrained(), texts(80, 1, 40)
    with nbmonitor.monitor() as monitor:
        scoring(tokenizer, model, inputs, 8)()
    (run,) = monitor.summary().runs
    assert run.tokens_per_s * run.duration_s == pytest.approx(sum(map(len, tokenizer(inputs).input_ids)), rel=0.03)


class Tagger(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, input_ids, **_):
        torch.cuda._sleep(50_000_000)


def test_on_a_card_the_padding_is_counted_without_reading_from_it(needs, gpu):
    needs("transformers")
    tokenizer, model = pretrained()[0], Tagger().cuda()
    with nbmonitor.monitor() as monitor, torch.no_grad():
        for _ in range(40):
            inputs = tokenizer(texts(16), padding="max_length", max_length=128, return_tensors="pt").to("cuda")
            gpu.forbids_waiting = True
            model(**inputs)
            gpu.forbids_waiting = False
    found = finding(only_run(monitor), "padding")
    assert 'padding="max_length"' in found["evidence"]
    assert not monitor._engine.faults.tracebacks


@pytest.mark.parametrize(("capability", "is_emulated"), [(7, True), (8, False)])
def test_bfloat16_on_a_card(nvml, gpu, capability, is_emulated):
    nvml(capability0=capability)
    model, x = torch.nn.Linear(4096, 4096).cuda().bfloat16(), torch.ones(2048, 4096).cuda().bfloat16()
    with nbmonitor.monitor() as monitor, torch.no_grad():
        for _ in range(200):
            model(x)
            torch.cuda.synchronize()
    assert ("emulated-bf16" in codes(only_run(monitor)["findings"], alarms_only=True)) == is_emulated


def test_full_memory_is_explained_under_the_traceback(gpu_in_subprocesses):
    limit = "from tests.gpu.overflows import *\ntorch.cuda.set_per_process_memory_fraction(200 / 2**14)"
    *_, died, other = execute([LOAD, IMPORTS, limit, "train(model_of(60), 8)", "1 / 0"], allow_errors=True)
    kinds = [output.get("name") or output.output_type for output in died.outputs]
    assert kinds.index("error") < kinds.index("stderr")
    assert "weights (60 MiB)" in printed(died, "stderr")
    assert printed(other, "stderr") == ""


def test_a_pipelines_loader_gets_the_pipelines_own_arguments(needs):
    needs("transformers")
    from transformers import pipeline

    tokenizer, model = pretrained()
    pipe = pipeline("text-classification", model=model, tokenizer=tokenizer)
    with nbmonitor.monitor() as monitor:
        pipe(texts(8), batch_size=4)
    (loader,) = monitor._engine.recording().latest.loaders.values()
    assert library_advice.loader_call(loader, {"num_workers": 1}) == "`pipe(..., num_workers=1)`"
    assert (loader.name, library_advice.offer_to_fix(loader)) == ("the pipeline's loader", "")


@pytest.mark.parametrize(("whole_epochs", "is_told"), [(0, True), (9, False)])
def test_a_short_last_phase_that_trains_only_the_head_promises_nothing_for_the_rest(gpu, whole_epochs, is_told):
    model, loader = Net(0.02).cuda(), DataLoader(Rows(40), batch_size=4)
    with nbmonitor.monitor() as monitor:
        train(loader, model, whole_epochs)
        head_only = torch.optim.SGD(model.head.parameters(), 0.01)
        train(loader, model, 10 - whole_epochs, head_only, after_step=torch.cuda.synchronize)
    assert monitor._engine.recording().latest.work.unoptimized == ("model.body",)
    assert ("needless-gradients" in codes(only_run(monitor)["findings"])) == is_told
