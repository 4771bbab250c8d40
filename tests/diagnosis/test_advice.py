"""Advice rests on what was seen, and each cause gets one alarm and one set of numbers."""

import re
from dataclasses import replace
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmonitor.diagnosis.library_advice import offer_to_fix
from nbmonitor.diagnosis.line_advice import for_line
from nbmonitor.diagnosis.results import Finding, Speedup
from nbmonitor.recording import series
from nbmonitor.recording.records import Loader, Location, SourceLine, Work
from nbmonitor.recording.tally import Mean, Wait
from nbmonitor.views import text
from tests.diagnosis.test_speed_rules import LOOKUP, SAVE, loading, looping
from tests.support.recordings import inferring, judged, machine, run
from tests.support.results import codes, finding


@pytest.mark.parametrize(
    ("kind", "source", "call", "advice"),
    [
        ("item", "row = self.df.iloc[i]", "pandas._LocationIndexer.__getitem__", "to_numpy"),
        ("item", "x = np.load(paths[i])", "numpy.load", "read each file once"),
        ("item", "image = Image.open(path).convert('RGB')", "PIL.ImageFile.load", "Decode each image once"),
        ("collate", "return torch.tensor([x.tolist() for x in rows])", "torch.tensor", "np.stack"),
        ("collate", "x = jnp.array(rows)", "jax.array", "NumPy array"),
        ("host", "torch.save(model.state_dict(), path)", "torch.save", "Save less often"),
        ("host", "", "transformers.PreTrainedModel.save_pretrained", "`save_steps`"),
        ("host", "pipe = pipeline('ner')", "transformers.pipeline", "load that once"),
        ("item", "rows = self.df.query('id == @i')", "pandas.DataFrame.query", "groupby"),
        ("item", "text = self.rows['text'][i]", "datasets.Dataset.__getitem__", "take that once"),
        ("item", "text = self.rows[i]['texts'][0]", "datasets.Dataset.__getitem__", "dataset.map"),
        ("item", "row = self.df.values[i]", "pandas.DataFrame.values", "`.to_numpy()` once"),
        ("item", "name = glob(f'{i}.*')[0]", "glob.glob", "List it once"),
        ("item", "with ZipFile(path) as archive:", "zipfile.ZipFile.__init__", "unpack that once"),
        ("host", "kept = torch.cat([kept, scores])", "torch.cat", "join them once"),
        ("host", "torch.cuda.empty_cache()", "torch.empty_cache", "driver"),
        ("host", "score = f1_score(y, guesses)", "sklearn.f1_score", "less often"),
    ],
)
def test_advice_fits_the_function_that_was_seen(kind, source, call, advice):
    assert advice in for_line(SourceLine(None, source, call, kind), run())


@pytest.mark.parametrize(
    ("kind", "source", "call"),
    [
        ("item", "image = self.transform(image)", "torchvision.GaussianBlur.forward"),
        ("item", "x = self.tokenized[i] @ self.basis", None),
        ("item", "data = archive.read(name)", "zipfile.ZipFile.read"),
        ("collate", "x = torch.cat(rows)", "torch.cat"),
        ("host", "x = np.log(x)", "numpy.log"),
        ("host", "frame = frame.merge(other)", "pandas.DataFrame.merge"),
        ("host", "observed, reward, *_ = envs.step(action)", "gymnasium.SyncVectorEnv.step"),
        ("host", "rows, columns = linear_sum_assignment(cost)", "scipy.linear_sum_assignment"),
        ("host", "return self.save(print(x))", None),
    ],
)
def test_with_no_sure_advice_there_is_none(kind, source, call):
    assert for_line(SourceLine(Location("cell 1", 1, "f"), source, call, kind), run()) == ""


@pytest.mark.parametrize("call", ["numpy.save", "torch.save", "pandas.NDFrame.to_csv", "matplotlib.savefig"])
def test_inference_is_not_told_to_leave_out_its_results(call):
    line = SourceLine(Location("cell 1", 1, "f"), "", call, "host")
    assert for_line(line, run()).endswith("less often.")
    assert for_line(line, inferring(run())).startswith("If you")


@pytest.mark.parametrize(
    ("call", "keeping"),
    [
        ("PIL.ImageFile.load", "Decode each image once"),
        ("numpy.load", "read each file once"),
        ("pandas.read_csv", "Parse each table once"),
        ("json.loads", "Parse the data once"),
        ("transformers.PreTrainedTokenizerBase.__call__", "Tokenise the texts once"),
    ],
)
@pytest.mark.parametrize("passes", [1, 3])
def test_an_example_is_worth_keeping_only_if_it_is_loaded_again(call, keeping, passes):
    starved = replace(loading(70, 30, line=0.9), sites={"lookup": replace(LOOKUP, source="x = load(i)", call=call)})
    assert (keeping in finding(judged(inferring(starved, passes)), "slow-line")["fix"]) == (passes > 1)


def test_one_pass_of_inference_is_told_to_load_side_by_side():
    starved = loading(400, 10, line=0.95)
    starved = replace(starved, sites={"lookup": replace(LOOKUP, source="x = load(i)", call="PIL.ImageFile.load")})
    assert codes(judged(starved)["findings"], alarms_only=True) == ["slow-line"]
    assert codes(judged(inferring(starved))["findings"], alarms_only=True) == ["more-workers"]


@pytest.mark.parametrize("passes", [1, 3])
def test_files_are_worth_copying_only_if_they_are_read_again(passes):
    findings = judged(inferring(loading(70, 30, cpu=0.1), passes))["findings"]
    assert ("slow-storage" in codes(findings), "more-workers" in codes(findings)) == (passes > 1, True)


def test_a_line_that_feeds_the_model_is_loading_and_is_never_to_be_skipped():
    held_up = looping(30, save=70, forward=30)
    feeding = judged(replace(held_up, sites={"save": replace(SAVE, feeds_model=True)}))
    assert (judged(held_up)["verdict"], feeding["verdict"]) == ("host-bound", "waiting-for-data")
    assert feeding["time_s"]["data"] == pytest.approx(70)
    assert [(each["code"], each["fix"]) for each in feeding["findings"]] == [("slow-line", "")]


def test_whoever_has_a_cache_is_not_told_to_make_one():
    plain, cached = (finding(judged(loading(70, 30, line=0.9, is_cached=on)), "slow-line") for on in (False, True))
    assert "groupby" in plain["fix"]
    assert cached["fix"].startswith("The cache that `fix` made fills in the first epoch.")


def test_the_gain_of_no_wait_is_not_promised_for_a_cure():
    limit = Finding("warning", "Waiting", "", "Run `%nbmonitor fix`.", code="slow-loader", speedup=Speedup(3, 2, 4))
    assert text.expectation(limit).startswith("with no wait for it, 3.0×")
    assert text.expectation(replace(limit, code="cpu-limit")).startswith("if loading took no work, 3.0×")
    assert text.expectation(replace(limit, code="more-workers")).startswith("expect 3.0×")
    offer = replace(limit, code="slow-line", fix=offer_to_fix(Loader("loader", "Rows")))
    assert text.expectation(offer).startswith("without this line, 3.0×")
    assert text.expectation(replace(offer, code="row-by-row")).startswith("expect 3.0×")
    assert text.expectation(replace(offer, fix="If it is so, do this.")).startswith("if so, expect 3.0×")


def test_a_full_queue_clears_the_workers():
    waited_for = loading(70, 30, workers=1, line=0.9)
    cleared = loading(70, 30, workers=1, line=0.9, counts={"queue": Mean(1.9, 1)})
    assert {"slow-line", "more-workers"} <= set(codes(judged(waited_for)["findings"]))
    assert codes(judged(cleared)["findings"]) == ["slow-loader"]


@pytest.mark.parametrize(
    ("elsewhere", "is_storage"),
    [({}, True), ({"load": {"helper_cpu_s": 90}}, False), ({"readings": {series.CPU_WORKERS: 1.5}}, False)],
)
def test_a_wait_for_threads_or_processes_at_work_is_not_blamed_on_storage(elsewhere, is_storage):
    made = loading(70, 30, cpu=0.1, line=1.0, **elsewhere)
    made = replace(made, sites={"lookup": SourceLine(None, "", "keras.get_jax_iterator", "collate")})
    summary = judged(made)
    assert ("slow-storage" in codes(summary["findings"])) == ("slow-line" in codes(summary["findings"])) == is_storage
    assert ("Other threads or processes" in finding(summary, "slow-loader")["evidence"]) != is_storage


def test_workers_are_advised_with_a_warning_if_they_would_repeat_each_other():
    made = loading(70, 30, generator="self.rng", variable="loader", arguments=("batch_size",))
    advice = finding(judged(made), "more-workers")
    assert "the same numbers from `self.rng`" in advice["fix"]
    assert "nbmonitor.fix(loader" in advice["snippet"]


@pytest.mark.parametrize(("call", "named"), [("cv2.resize", "OpenCV with 32"), ("numpy.dot", "openblas with 4")])
def test_the_pool_that_ran_is_named(call, named):
    load, pools = {"helper_cpu_s": 250, "queued_s": 200}, {"OpenCV": 32, "openblas": 4}
    made = loading(400, 30, 4, cpu=0.3, line=1.0, load=load, thread_pools=pools)
    made = replace(made, sites={"lookup": replace(LOOKUP, call=None, callee=call)})
    assert f"runs {named} threads, on" in finding(judged(made), "thread-oversubscription")["evidence"]


@pytest.mark.parametrize(("ours", "free", "is_told"), [(0.6, 0.0, True), (3.9, 0.0, False), (0.6, 3.0, False)])
def test_other_programs_on_the_cores_are_told_first(ours, free, is_told):
    readings = {series.CPU_MAIN: ours, series.CPU_FREE: free, series.CPU_QUEUED: 0.4}
    found = codes(judged(loading(70, 30, line=0.9, readings=readings))["findings"])
    assert (found[0] == "busy-machine") == ("busy-machine" in found) == is_told


@pytest.mark.parametrize(("processes", "util", "told"), [(2, 95, ["warning"]), (2, 30, ["info"]), (1, 95, [])])
def test_other_programs_on_the_gpu(processes, util, told):
    shared = run(wait_s=70, idle_s=70, util=util, readings={series.of_gpu(0, series.GPU_PROCESSES): processes})
    assert [each["severity"] for each in judged(shared)["findings"] if each["code"] == "busy-machine"] == told


@pytest.mark.parametrize(
    ("idle_s", "util", "ending"),
    [(38, 7, "other code in the loop, and 38% more for data"), (55, 5, "train_loader, and 40% more for other code")],
)
def test_the_headline_tells_all_of_the_idle_time_where_it_has_two_large_causes(idle_s, util, ending):
    assert judged(run(wait_s=idle_s, idle_s=idle_s, util=util))["headline"].endswith(ending)


def test_a_wait_for_other_ranks_is_not_called_other_code():
    headline = judged(run(wait_s=55, idle_s=55, util=5, tally={"exchange_s": 38}))["headline"]
    assert headline.endswith("waiting for train_loader")


def test_severity_follows_the_gain():
    alarms = [judged(loading(load_ms, 100 - load_ms, line=0.9))["findings"][0]["severity"] for load_ms in (18, 60)]
    assert alarms == ["warning", "critical"]
    assert codes(judged(loading(20, 80), on=machine(cores=1))["findings"], alarms_only=True) == []


def test_lines_that_go_together_get_a_joint_gain():
    made = loading(80, 20, line=0.6)
    made = replace(made, sites={"lookup": LOOKUP, "other": replace(LOOKUP, location=Location("cell 4", 13, "f"))})
    evidence = finding(judged(made), "slow-line")["evidence"]
    assert "Without both it and the next slowest line, the run would be 5.0×" in evidence


def with_validation(made, line_of_its_own=False, **loader):
    """The same batches again, from a second loader."""
    counts, total = made.total.loaders["train_loader"], made.total
    if line_of_its_own:
        counts = replace(counts, lines={"own": 50.0})
    own = replace(LOOKUP, location=Location("cell 4", 30, "f"))
    return replace(
        made,
        total=replace(total, elapsed_s=2 * total.elapsed_s, loaders=total.loaders | {"val_loader": counts}),
        loaders=made.loaders | {"val_loader": replace(made.loaders["train_loader"], name="val_loader", **loader)},
        sites=made.sites | {"own": own},
    )


def test_a_line_that_two_loaders_run_is_one_alarm_with_the_gain_of_both():
    found = judged(with_validation(loading(80, 20, line=1.0)))["findings"]
    assert codes(found, alarms_only=True) == ["slow-line"]
    assert codes(found).count("slow-line") == 1
    assert found[0]["speedup"]["expected"] == pytest.approx(5)
    assert "80 ms of each batch of train_loader and 80 ms of each batch of val_loader" in found[0]["evidence"]
    assert {each["loader"] for each in found if each["code"] == "more-workers"} == {"train_loader", "val_loader"}


def test_loaders_with_different_slow_lines_are_two_causes():
    found = judged(with_validation(loading(80, 20, line=1.0), line_of_its_own=True))["findings"]
    alarms = [each["speedup"]["expected"] for each in found if each["severity"] != "info"]
    assert alarms == pytest.approx([200 / 120] * 2, abs=0.01)


def test_a_loader_that_is_already_cached_adds_nothing_to_the_gain_of_a_line():
    found = judged(with_validation(loading(80, 20, line=1.0), is_cached=True))["findings"]
    assert finding({"findings": found}, "slow-line")["speedup"]["expected"] == pytest.approx(200 / 120, abs=0.01)


def test_a_share_of_the_run_agrees_with_the_time_split_and_the_gain_after_a_long_warm_up():
    made = loading(80, 20)
    summary = judged(replace(made, total=replace(made.total, elapsed_s=200, warmup_s=100)))
    limit = finding(summary, "slow-loader")
    assert summary["headline"].endswith("80% of the time, waiting for train_loader (warming up is not counted)")
    assert limit["title"].endswith("40% of the run")
    assert limit["speedup"]["expected"] == pytest.approx(1 / 0.6, abs=0.01)


def test_a_comprehension_is_not_a_second_line():
    inner = replace(LOOKUP, location=replace(LOOKUP.location, function="<lambda>"))
    summary = judged(replace(loading(80, 20, line=0.6), sites={"lookup": LOOKUP, "other": inner}))
    assert len(summary["lines"]) == codes(summary["findings"]).count("slow-line") == 1


LOAD_TIME = re.compile(r"(?:takes|Of the|the rows:) ([\d.,]+ \S+?)(?: to load| that a batch|, nearly all)")


@settings(max_examples=300)
@given(
    load_ms=st.floats(1, 500),
    step_ms=st.floats(1, 200),
    workers=st.sampled_from([0, 1, 2, 8]),
    cpu=st.floats(0.05, 1),
    line=st.floats(0, 1),
    queued=st.floats(0, 0.5),
    start_s=st.sampled_from([0, 30]),
    rows=st.sampled_from([8, 512]),
    cores=st.sampled_from([1, 2, 16]),
)
def test_no_two_figures_of_a_report_contradict_each_other(
    load_ms, step_ms, workers, cpu, line, queued, start_s, rows, cores
):
    counts = {"worker_starts": 20, "passes": 20, "start": Wait(start_s)} if workers else {}
    load = {"queued_s": queued * (1 - cpu) * load_ms, "helper_cpu_s": queued * load_ms}
    made = loading(load_ms, step_ms, workers, cpu=cpu, line=line, load=load, counts=counts, batch_size=rows)
    summary = judged(made, on=machine(cores=cores))
    found, seconds = summary["findings"], summary["time_s"]
    waited_s = seconds["data"] + seconds["worker_start"]
    no_wait = summary["duration_s"] / max(summary["duration_s"] - waited_s, 1e-9)
    assert sum(filter(None, seconds.values())) == pytest.approx(summary["duration_s"])
    assert sum(each["idle_s"] for each in summary["lines"]) <= waited_s + (seconds["host"] or 0) + 1e-6
    assert len({each for one in found for each in LOAD_TIME.findall(one["evidence"])}) <= 1
    causes = [(cause, list(ways)) for cause, ways in groupby(found, lambda each: each["cause"])]
    assert len(causes) == len(dict(causes))
    for _, ways in causes:
        assert {each["severity"] for each in ways[1:]} <= {"info"}
        gains = [each["speedup"] for each in ways if each["speedup"] and each["loader"] and each["code"] != "headroom"]
        assert all(1 <= gain["low"] <= gain["expected"] <= min(gain["high"], no_wait + 0.01) for gain in gains)
        assert ways[0]["severity"] != "critical" or max(gain["expected"] for gain in gains) >= 1.5
    if summary["verdict"] == "compute-bound":
        assert codes(found, alarms_only=True) == []


def test_a_line_inside_the_step_is_never_to_be_skipped():
    metric = SourceLine(Location("cell 1", 1, "forward"), "weight = f1_score(y, guesses)", "sklearn.f1_score", "host")
    assert (bool(for_line(metric, run())), for_line(replace(metric, in_step=True), run())) == (True, "")


def test_an_import_inside_the_loop_is_no_slow_line():
    importing = replace(SAVE, source="from sklearn.cluster import KMeans", call="importlib._find_and_load")
    assert judged(replace(looping(30, save=70, forward=30), sites={"save": importing}))["findings"] == []


def test_inference_bills_the_models_line_only_for_its_own_time():
    call = SourceLine(Location("cell 7", 8, "<module>"), "scores = model(x)", None, "host")
    training = looping(30, save=70, forward=30)
    inference = replace(training, total=replace(training.total, updates=0, forwards=1000), work=Work(call=call))
    seconds = {line["source"]: line["seconds"] for line in judged(inference)["activity_lines"]}
    assert seconds == pytest.approx({SAVE.source: 70, call.source: 30})
