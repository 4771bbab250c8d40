"""Waste on a busy GPU, from recordings built by hand."""

from dataclasses import replace

import pytest

from nbmonitor.diagnosis import line_advice
from nbmonitor.diagnosis.summary import Diagnoser
from nbmonitor.recording import series
from nbmonitor.recording.records import Loader, Location, Model, SourceLine, Work
from nbmonitor.recording.tally import Calls, Masks
from nbmonitor.recording.timeline import Point
from tests.support.recordings import GIB, judged, machine, recording, run
from tests.support.results import codes, finding

MEMORY = series.of_gpu(0, series.GPU_MEMORY)
PADDED = {"calls": Calls(7, 7, 7, 7, 224, 0, 224 * 512, 7), "masks": Masks(224, 224 * 512, 224 * 40, 224 * 64)}


def alarms(*runs, **more):
    return codes(judged(*runs, **more)["findings"], alarms_only=True)


def test_padding_changes_the_headline_even_when_it_is_muted():
    diagnoser = Diagnoser()
    diagnoser.mute("padding")
    (summary,) = diagnoser.summary(recording(run(util=98, tally=PADDED))).runs
    assert (summary.verdict, summary.headline) == ("compute-bound", "The GPU is busy, but work is wasted on padding")
    assert summary.tokens_per_s == pytest.approx(40 * summary.samples_per_s)


def test_compiled_code_may_want_its_padding():
    assert alarms(run(util=98, tally=PADDED)) == ["padding"]
    assert alarms(run(util=98, tally=PADDED, compiled=True)) == []


@pytest.mark.parametrize(("used_gib", "expected"), [(3, ["needless-checkpointing"]), (12, [])])
def test_checkpointing_that_the_model_needs_in_order_to_fit(used_gib, expected):
    points = (Point.of(0, 50, {MEMORY: 2 * GIB}), Point.of(50, 100, {MEMORY: used_gib * GIB}))
    assert alarms(run(util=98, work=Work(recomputed_bytes=GIB)), points=points) == expected


@pytest.mark.parametrize(("used_gib", "expected"), [(3, ["one-at-a-time"]), (14, [])])
def test_a_batch_of_one_that_fills_the_card(used_gib, expected):
    calls = Calls(calls=1000, begun=1000, examples=1000, single=1000, positions=20_000)
    busy = run(util=95, loader=None, readings={MEMORY: used_gib * GIB}, work=Work(independent=True))
    assert alarms(replace(busy, total=replace(busy.total, updates=0, forwards=1000, calls=calls))) == expected


@pytest.mark.parametrize(
    ("single", "independent", "is_checked"), [(1000, None, False), (1000, False, True), (0, None, True)]
)
def test_batching_counts_as_checked_only_where_the_answer_is_known(single, independent, is_checked):
    calls = Calls(calls=1000, begun=1000, examples=1000, single=single)
    busy = run(util=95, loader=None, work=Work(independent=independent))
    summary = judged(replace(busy, total=replace(busy.total, updates=0, forwards=1000, calls=calls)))
    assert ("batching" in summary["headline"]) is is_checked


@pytest.mark.parametrize(
    ("read_s", "util", "told"),
    [
        (60, 0, "idle for 60% of"),
        (20, 0, "idle for 60% of"),
        (20, 50, "idle for 30% of"),
        (2, 0, "leaves out long gaps"),
    ],
)
def test_a_gap_that_has_lost_readings_is_judged_by_those_that_it_has(read_s, util, told):
    name = series.of_gpu(0, series.GPU_UTIL)
    points = (Point.of(0, 40, {name: 100}), Point.of(40, 40 + read_s, {name: util}))
    made = run(util=100, tally={"between_s": 60})
    assert told in judged(made, points=points)["headline"]


def test_with_no_waste_it_says_what_was_checked_and_promises_nothing():
    report = Diagnoser().report(recording(run(util=98, tally={"calls": Calls(7, 7)})))
    assert report.run.headline.endswith("Checks of gradients, checkpointing and precision found no waste")
    assert "may still be made faster" in report.notes[0]


CALL = SourceLine(Location("cell 7", 2, "<module>"), "labels = pipe(texts)", "transformers.Pipeline", "host")


def inference(through, single, util=7, **more):
    """The host launches kernels for 80% of the time, and the library's own work takes the rest."""
    calls = Calls(calls=1000, begun=1000, examples=1000 if single else 16_000, single=1000 * single, positions=20_000)
    work = Work(call=replace(CALL, call=None), through=through, independent=True)
    tally = {"loop": {"forward": 80, "call": 20}, "calls": calls}
    made = run(util=util, **{"loader": None, "work": work, "sites": {"call": CALL}, "tally": tally} | more)
    return replace(made, total=replace(made.total, updates=0, forwards=1000))


def test_batching_gains_more_where_the_card_is_idle_but_never_more_than_the_batch():
    idle, busy = (finding(judged(inference("pipeline", True, util)), "one-at-a-time")["speedup"] for util in (7, 70))
    assert idle["expected"] > busy["expected"]
    assert idle["high"] == 16


def test_single_operations_around_a_jitted_call_are_batched_with_it():
    models, unjitted = (Model("model", {"cpu": 1000}, library="jax"),), replace(CALL, call=None, kind="unjitted")
    calls = Calls(calls=100_000, begun=100_000, examples=100_000, single=100_000)
    tally = {"loop": {"forward": 30, "call": 70}, "calls": calls}
    made = inference(None, True, util=None, models=models, sites={"call": unjitted}, tally=tally)
    first, second = judged(made, on=machine(gpus=0))["findings"][:2]
    assert (first["code"], second["code"], second["severity"]) == ("one-at-a-time", "not-jitted", "info")
    assert first["speedup"]["expected"] == pytest.approx(6)
    assert "weights" not in second["fix"]


def test_the_line_that_is_to_be_batched_is_no_second_alarm():
    assert codes(judged(inference("pipeline", True))["findings"]) == ["one-at-a-time"]
    assert "the library's own work" in finding(judged(inference("pipeline", False)), "slow-line")["evidence"]


def test_small_steps_of_inference_are_told_in_its_own_terms():
    summary = judged(inference("encode", False))
    assert summary["headline"] == "GPU idle 93% of the time, mostly waiting for the CPU to hand it work"
    assert finding(summary, "small-steps")["fix"] == "If memory allows, use batches 4 times as large."


@pytest.mark.parametrize(
    ("through", "advice"),
    [("pipeline", 'pipeline(..., device="cuda")'), ("encode", "SentenceTransformer("), ("generate", "inputs.to(")],
)
def test_a_pretrained_model_on_the_cpu_is_moved_as_its_library_wants(through, advice):
    assert advice in finding(judged(inference(through, False, 0, device="cpu")), "model-on-cpu")["fix"]


@pytest.mark.parametrize(("usual", "expected"), [(90, ["info"]), (300, [])])
def test_batches_padded_to_a_few_long_texts_are_no_alarm_but_not_called_free_of_waste(usual, expected):
    summary = judged(run(util=98, tally=PADDED | {"masks": Masks(224, 224 * 400, 224 * usual, 224 * 400)}))
    assert [each["severity"] for each in summary["findings"] if each["code"] == "padding"] == expected
    assert ("padding" in summary["headline"]) == (not expected)


def test_loading_a_tokenizer_is_not_taken_for_tokenizing():
    site = replace(CALL, call="transformers.AutoTokenizer.from_pretrained", feeds_model=True)
    assert "load that once" in line_advice.for_line(site, run())


def test_graphs_that_slow_the_host_have_a_gain_on_an_idle_card():
    made = inference(None, False, work=Work(parameters=10**8))
    made = replace(made, total=replace(made.total, calls=replace(made.total.calls, with_graph=1000)))
    assert finding(judged(made), "needless-gradients")["speedup"]["high"] > 1.2


@pytest.mark.parametrize(
    ("samples", "seconds", "is_waste"), [(1000, 2.0, True), (32_000, 2.0, False), (1000, 100.0, False)]
)
def test_keras_is_told_to_batch_only_short_steps_on_single_examples(samples, seconds, is_waste):
    loader = Loader("the data to predict", "ArrayData", kind="watched", made_from="arrays")
    made = run(seconds, wait_s=seconds / 4, util=30, loader=loader, counts={"step_s": seconds * 3 / 4})
    made.total.loaders[loader.name].samples = samples
    first = judged(replace(made, total=replace(made.total, updates=0, forwards=1000)))["findings"][0]
    assert ((first["code"], first["severity"]) == ("one-at-a-time", "critical")) is is_waste
