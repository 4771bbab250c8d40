"""A model that waits 70 ms for each batch of a tf.data pipeline, and uses it for 30 ms."""

import pytest

from nbmonitor.recording import series
from nbmonitor.recording.records import Loader, Location, SourceLine, Stage
from tests.support.recordings import inferring, judged, machine, run
from tests.support.results import codes, finding


@pytest.mark.parametrize(
    ("stage", "prefetches", "cores_busy", "expected", "gain"),
    [
        ({}, True, 1.0, ["serial-map"], 3.2),
        ({"parallel": True}, False, 1.0, ["slow-line", "no-prefetch"], 3.33),
        ({"parallel": True, "reads_files": True}, True, 1.0, ["slow-storage"], 3.33),
        ({}, True, 3.9, ["slow-line", "cpu-limit"], 3.33),
    ],
)
def test_the_stage_decides_the_findings(stage, prefetches, cores_busy, expected, gain):
    stages = (Stage("site", "map", "decode", batch_s=0.07, **stage),)
    loader = Loader("train_ds", "Dataset", iterable=True, kind="tf.data", stages=stages, prefetches=prefetches)
    sites = {"site": SourceLine(Location("cell 2", 3, "<module>"), "ds.map(decode)", "map(decode)", "item")}
    made = run(
        wait_s=70, util=30, loader=loader, sites=sites, counts={"step_s": 30}, readings={series.CPU_MAIN: cores_busy}
    )
    findings = judged(made)["findings"]
    assert codes(findings) == [*expected, "slow-loader"]
    assert findings[0]["speedup"]["expected"] == pytest.approx(gain, abs=0.01)
    for passes in (1, 2):  # a cache is first read in the second
        assert any(".cache()" in each["fix"] for each in judged(inferring(made, passes))["findings"]) == (passes > 1)


@pytest.mark.parametrize(("cores", "gain"), [(2, 1.6), (16, 3.33)])
def test_workers_for_a_generator_gain_no_more_than_the_cores_allow(cores, gain):
    stages = (Stage("site", "from_generator", "", batch_s=0.1, in_python=True),)
    loader = Loader("train_ds", "Dataset", kind="tf.data", stages=stages, prefetches=True, made_from="PyDataset")
    sites = {"site": SourceLine(None, "", "from_generator(…)", "item")}
    made = run(wait_s=70, util=30, loader=loader, sites=sites, counts={"step_s": 30}, readings={series.CPU_MAIN: 1.0})
    first, *others = judged(made, on=machine(cores=cores))["findings"]
    assert "workers = 4" in first["fix"]
    assert [".cache()" in each["fix"] for each in others if each["code"] == "slow-loader"] == [False]
    assert first["speedup"]["expected"] == pytest.approx(gain, abs=0.01)


@pytest.mark.parametrize("stages", [(), (Stage("site", "map", "grab_batch", parallel=True),)])
def test_a_pipeline_with_no_stage_of_the_users_is_not_told_to_change_its_stages(stages):
    loader = Loader("the training data", "Dataset", iterable=True, kind="tf.data", stages=stages, prefetches=True)
    sites = {"site": SourceLine(None, "", "map(grab_batch)", "item")}
    (found,) = judged(run(wait_s=70, util=30, loader=loader, sites=sites, counts={"step_s": 30}))["findings"]
    assert (found["code"], found["fix"]) == ("slow-loader", "")


@pytest.mark.parametrize(("wait_s", "advice"), [(0.3, "`batch_size`"), (30, "")])
def test_only_short_slices_of_arrays_are_told_to_grow(wait_s, advice):
    loader = Loader("the training data", "ArrayData", iterable=True, kind="watched", made_from="arrays")
    made = run(3 * wait_s + 1, wait_s=wait_s, util=30, loader=loader, counts={"step_s": wait_s})
    fix = finding(judged(made), "slow-loader")["fix"]
    assert advice in fix if advice else not fix


def test_a_pydataset_that_fills_the_cores_is_not_told_to_cache_a_stage():
    stages = (Stage("site", "from_generator", "", in_python=True),)
    loader = Loader("the training data", "Dataset", iterable=True, kind="tf.data", stages=stages, prefetches=True)
    sites, readings = {"site": SourceLine(None, "", "from_generator(…)", "item")}, {series.CPU_MAIN: 2.0}
    made = run(wait_s=70, util=30, loader=loader, sites=sites, counts={"step_s": 30}, readings=readings)
    found = finding(judged(made, on=machine(cores=2)), "cpu-limit")
    assert (found["title"].startswith("The training data"), ".cache()" in found["fix"]) == (True, False)


@pytest.mark.parametrize(("step_s", "trainer", "is_restart"), [(0, None, True), (30, None, False), (0, "keras", False)])
def test_a_pipeline_is_begun_anew_if_no_pass_is_asked_for_a_second_batch(step_s, trainer, is_restart):
    loader = Loader("train_ds", "Dataset", iterable=True, kind="tf.data", prefetches=True, trainer=trainer)
    made = run(wait_s=70, util=30, loader=loader, counts={"step_s": step_s, "passes": 1000})
    assert ("loader-restart" in codes(judged(made)["findings"])) is is_restart


@pytest.mark.parametrize("stages", [(), (Stage("site", "map", "augment", parallel=True, batch_s=0.07),)])
def test_a_pipeline_with_a_cache_is_not_told_to_get_one_for_all_its_stages(stages):
    loader = Loader("train_ds", "Dataset", iterable=True, kind="tf.data", stages=stages, own_cache=".cache()")
    sites = {"site": SourceLine(None, "", "map(augment)", "item")}
    made = run(wait_s=70, util=30, loader=loader, sites=sites, counts={"step_s": 30}, readings={series.CPU_MAIN: 3.9})
    findings = judged(made)["findings"]
    assert [each["code"] for each in findings if ".cache()" in each["fix"]] == ["slow-line"] * len(stages)
    assert codes(findings, alarms_only=True) == ["slow-line"] * len(stages)
