"""Each rule where it must fire, and where it must stay quiet, on recordings built by hand."""

from dataclasses import replace

import pytest

from nbmonitor.diagnosis import cost_model
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.summary import summarize
from nbmonitor.recording import series
from nbmonitor.recording.records import Loader, Location, MeasuredFix, Model, Rank, SourceLine
from nbmonitor.recording.tally import Calls, Load, LoaderTally, Mean, Wait
from nbmonitor.views import text
from tests.support.recordings import GIB, T4S, judged, machine, recording, run
from tests.support.results import codes, finding

LOOKUP = SourceLine(
    Location("cell 4", 12, "Statements.__getitem__"), "rows = df[df.id == key]", "pandas.DataFrame.__getitem__", "item"
)
COPY = SourceLine(Location("cell 7", 3, "<module>"), "x = x.to(device)", None, "copy")
SAVE = SourceLine(Location("cell 7", 9, "<module>"), "torch.save(model, path)", "torch.save", "host")
ANOMALY = SourceLine(None, "", None, "anomaly")
SITES = {"lookup": LOOKUP, "copy": COPY, "save": SAVE, "anomaly": ANOMALY}
TENSOR_CORES = replace(machine(), gpus=(replace(T4S[0], has_tensor_cores=True),))


def loading(load_ms, step_ms, workers=0, wait_ms=None, cpu=1.0, line=0.0, load=(), counts=(), readings=(), **loader):
    """A thousand batches on a GPU. `cpu` is the share of loading that computes, and `line` that of one line."""
    wait_ms = (
        max(0.0, load_ms / workers - step_ms) if wait_ms is None and workers else wait_ms or load_ms * (not workers)
    )
    counts = {"step_s": step_ms, "lines": {"lookup": 50 * line, "other": 50 * (1 - line)}, **dict(counts)}
    counts["load"] = Load(
        **{"batches": 1000, "wall_s": load_ms, "wall_squares": load_ms**2 / 1000, "cpu_s": load_ms * cpu, **dict(load)}
    )
    seconds = wait_ms + step_ms + counts.get("start", Wait()).host_s
    settings = {"batch_size": 32, "prefetch_factor": 2 if workers else None, "batch_bytes": 1000, "batch_tensors": 2}
    main_cores = (step_ms + (0 if workers else load_ms * cpu)) / seconds
    return run(
        seconds,
        wait_s=wait_ms,
        idle_s=wait_ms,
        util=100 * step_ms / seconds,
        loader=Loader("train_loader", "Statements", workers, **settings | loader),
        counts=counts,
        sites=SITES,
        readings={series.CPU_MAIN: main_cores, **dict(readings)},
    )


def looping(util, seconds=100.0, loader=(), **samples):
    made = Loader("train_loader", "Images", **{"batch_size": 8, "batch_bytes": 1000, **dict(loader)})
    return run(
        seconds, idle_s=0, util=util, loader=made, sites=SITES, tally={"loop": samples}, counts={"step_s": seconds}
    )


RESTARTS = {"worker_starts": 20, "passes": 20, "start": Wait(40)}
CASES = {
    "slow-line": (loading(70, 30, line=0.82), loading(70, 30, line=0.1)),
    "slow-loader": (loading(70, 30), loading(3, 97, line=0.9)),
    "more-workers": (loading(70, 30), loading(400, 30, workers=4)),
    "cpu-limit": (loading(400, 30, workers=4), loading(400, 30, workers=1)),
    "headroom": (loading(1000, 20, workers=4), loading(160, 30, workers=4)),
    "slow-storage": (loading(70, 30, cpu=0.1), loading(400, 30, workers=4, cpu=0.4, load={"queued_s": 235})),
    "row-by-row": (loading(5, 2, batch_size=512), loading(70, 2, batch_size=512)),
    "worker-restart": (loading(20, 30, 2, counts=RESTARTS), loading(20, 30, 2, counts=RESTARTS | {"worker_starts": 1})),
    "loader-restart": tuple(
        loading(20, 30, 2, counts=RESTARTS | {"worker_starts": 1000, "passes": 1000}, length=length)
        for length in (99, 1)
    ),
    "thread-oversubscription": (
        loading(400, 30, 4, cpu=0.3, load={"helper_cpu_s": 250, "queued_s": 200}),
        loading(400, 30, 2, cpu=1.0, load={"helper_cpu_s": 300}),
    ),
    "uneven-batches": (loading(40, 30, 4, wait_ms=30, load={"wall_squares": 40}), loading(400, 30, 2)),
    "cuda-in-worker": (loading(200, 30, 2, batches_on_cuda=True), loading(200, 30, batches_on_cuda=True)),
    "pin-memory": (
        looping(60, copy=70, forward=30, loader={"batch_bytes": 80e6}),
        looping(97, copy=70, forward=30, loader={"batch_bytes": 80e6}),
    ),
    "small-steps": (looping(12, 3.0, forward=2, backward=1), looping(12, save=85, forward=15)),
    "anomaly-mode": (looping(40, anomaly=55, forward=45), looping(98, anomaly=55, forward=45)),
    "mixed-precision": (
        run(util=97, models=(Model("model", {"cuda:0": 9}, full_precision=True),)),
        run(util=97, models=(Model("model", {"cuda:0": 9}, full_precision=False),)),
    ),
}


@pytest.mark.parametrize("code", CASES)
def test_a_rule_fires_with_a_gain_and_stays_quiet(code):
    fires, quiet = (judged(each, on=TENSOR_CORES) for each in CASES[code])
    gain = finding(fires, code)["speedup"]
    assert 1 <= gain["low"] <= gain["expected"] <= gain["high"]
    assert gain["expected"] > 1.05
    assert code not in codes(quiet["findings"])


@pytest.mark.parametrize("persistent", [False, True])
def test_a_cache_that_each_worker_fills_for_itself_is_to_be_filled_beforehand(persistent):
    made = loading(400, 30, workers=2, line=0.82, own_cache="self.kept", persistent_workers=persistent)
    advice = finding(judged(made), "slow-line")["fix"]
    assert advice.startswith("If `self.kept` should spare this line, fill it before the training")
    assert ("loses that" in advice) is not persistent


@pytest.mark.parametrize(
    ("updates", "backward_passes", "said"),
    [(125, 8, "after 2 batches instead of 8"), (125, 1, "learning rate"), (500, 2, "learning rate")],
)
def test_larger_batches_keep_the_size_of_an_accumulated_update(updates, backward_passes, said):
    made, calls = looping(12, 3.0, forward=2, backward=1), Calls(with_graph=7 * backward_passes, updates=7)
    made = replace(made, total=replace(made.total, updates=updates, calls=calls))
    assert said in finding(judged(made), "small-steps")["fix"]


def test_workers_that_only_ever_give_their_first_batches_show_no_wait_of_nothing():
    evidence = finding(judged(loading(20, 30, 2, counts=RESTARTS)), "slow-loader")["evidence"]
    assert evidence == "Starting and stopping workers took 40.0 s."


def test_the_line_comes_first_with_its_place_its_advice_and_its_gain():
    first, *others = judged(loading(70, 30, line=0.82), on=machine(cores=2))["findings"]
    assert first["title"] == "82% of loading: `rows = df[df.id == key]`"
    assert first["location"] == {"file": "cell 4", "line": 12, "function": "Statements.__getitem__"}
    assert "Split it once with `groupby`" in first["fix"]
    assert first["speedup"]["expected"] == pytest.approx(100 / (100 - 0.82 * 70), abs=0.02)
    assert codes(others)[-1] == "slow-loader"


def lines_of(function, kind, shares, call=None):
    sites = {
        f"{function}{n}": SourceLine(Location("cell 2", n, function), f"step{n}()", call, kind)
        for n in range(len(shares))
    }
    return sites, dict(zip(sites, shares, strict=True))


def slow_lines(made):
    return [each for each in judged(made)["findings"] if each["code"] == "slow-line"]


def loading_in(sites, seconds):
    return replace(loading(70, 30, counts={"lines": seconds}), sites=sites)


def test_a_function_that_is_slow_all_over_is_named_in_loading():
    (found,) = slow_lines(loading_in(*lines_of("Photos.augment", "item", [8, 9, 7, 7, 7, 6, 6])))
    assert (found["title"], found["location"]["line"]) == ("100% of loading: several lines of `Photos.augment`", 1)
    assert found["evidence"].endswith("The slowest takes 18% of loading: `step1()`")
    assert found["speedup"]["expected"] == pytest.approx(100 / 30, abs=0.02)


@pytest.mark.parametrize(("call", "first"), [(None, "more-workers"), ("json.loads", "slow-line")])
def test_it_stands_before_workers_only_with_a_cure_of_its_own(call, first):
    made = loading_in(*lines_of("Photos.augment", "item", [8, 9, 7, 7, 7, 6, 6], call))
    found = codes(judged(made, on=machine(cores=2))["findings"])
    assert (found[0], {"more-workers", "slow-line"} - set(found)) == (first, set())


def test_without_a_cure_it_makes_no_small_gain_critical():
    made = loading_in(*lines_of("Photos.augment", "item", [8, 9, 7, 7, 7, 6, 6], None))
    first, *others = judged(made, on=machine(cores=1.6))["findings"]
    assert (first["code"], first["severity"]) == ("more-workers", "warning")
    assert (
        first["speedup"]["expected"] < 1.5 < next(f for f in others if f["code"] == "slow-line")["speedup"]["expected"]
    )


def test_a_function_with_one_slow_line_is_not():
    (found,) = slow_lines(loading_in(*lines_of("Photos.augment", "item", [30, 4, 4, 4, 4, 4])))
    assert found["title"] == "60% of loading: `step0()`"


def looping_in(sites, seconds):
    idle = sum(seconds.values())
    return run(idle_s=0, util=100 - idle, sites=sites, tally={"loop": seconds | {"hidden": 100 - idle}})


@pytest.mark.parametrize(
    ("function", "name"),
    [("log_metrics", "`log_metrics`"), ("log_metrics.<locals>.<listcomp>", "`log_metrics`"), ("<module>", "the loop")],
)
def test_a_function_that_is_slow_all_over_is_one_finding_in_the_loop(function, name):
    (found,) = slow_lines(looping_in(*lines_of(function, "host", [10] * 7, "sklearn.f1_score")))
    assert (found["title"], found["severity"]) == (f"70% of the run: several lines of {name}", "critical")
    assert "compute metrics less often" in found["fix"]
    assert found["speedup"]["expected"] == pytest.approx(100 / 30, abs=0.02)


def test_advice_for_one_of_its_lines_is_not_given_for_the_function():
    sites, seconds = lines_of("after_step", "host", [15, 12, 12, 12, 12])
    sites["after_step0"] = replace(sites["after_step0"], call="torch.save")
    whole, one = slow_lines(looping_in(sites, seconds))
    assert (whole["fix"], one["fix"], one["cause"], one["severity"]) == ("", "Save less often.", whole["cause"], "info")
    assert text.expectation(summarize(recording(looping_in(sites, seconds))).runs[0].findings[0]).startswith(
        "without them"
    )


@pytest.mark.parametrize(
    ("others", "title"), [(12, "54% of the run: several lines of `show`"), (2, "30% of the run: `step0()`")]
)
def test_lines_with_the_same_cure_are_one_finding(others, title):
    (found,) = slow_lines(looping_in(*lines_of("show", "host", [30, others, others], "matplotlib.Figure.savefig")))
    assert (found["title"], found["fix"]) == (title, "Draw less often.")


@pytest.mark.parametrize("shares", [[50, 39], [75, 14]])
def test_the_lines_of_a_loop_over_the_examples_are_one_finding_with_the_gain_of_them_all(shares):
    sites, seconds = lines_of("<module>", "sync", shares)
    (found,) = slow_lines(looping_in({key: replace(each, in_inner_loop=True) for key, each in sites.items()}, seconds))
    assert ("whole batch" in found["fix"], found["speedup"]["expected"]) == (True, pytest.approx(100 / 11, abs=0.02))


def test_the_small_lines_of_any_loop_are_no_finding():
    assert slow_lines(looping_in(*lines_of("<module>", "host", [3] * 5))) == []


def advised(made, **facts):
    return finding(judged(made, on=machine(**facts)), "more-workers")["settings"]["num_workers"]


def test_workers_fit_the_cores_and_the_memory():
    assert advised(loading(2400, 30), cores=2) == 2
    assert advised(loading(300, 30, cpu=0.05), cores=2) > 8
    assert advised(loading(80, 30), cores=64) == 3
    assert advised(loading(2400, 30, batch_bytes=GIB), cores=64, shm_bytes=12 * GIB) == 3
    assert advised(loading(2400, 30, batch_bytes=GIB // 4, readings={series.RAM: 25 * GIB}), cores=64) == 4


def test_a_lone_worker_is_advised_only_where_it_would_mostly_rest_or_reads_a_stream():
    assert advised(loading(25, 30), cores=2) == 2
    assert advised(loading(10, 30), cores=2) == 1
    assert advised(loading(25, 30, iterable=True), cores=2) == 1


def gain_from_workers(made):
    return finding(judged(made), "more-workers")["speedup"]["expected"]


def test_two_threads_of_one_core_gain_less_from_workers_than_two_cores():
    gains = [
        finding(judged(loading(70, 30), on=machine(cores=2, physical_cores=count)), "more-workers")["speedup"]
        for count in (None, 2, 32, 1)
    ]
    assert gains[0] == gains[1] == gains[2]
    assert (gains[0]["expected"], gains[3]["expected"]) == pytest.approx((2 / 1.25, 1.3), abs=0.06)


def pipeline(made, **facts):
    analysis = RunAnalysis(machine(**facts), made, made.total)
    return cost_model.pipeline_of(analysis, analysis.waits[0])


@pytest.mark.parametrize("physical_cores", [2, 4])
def test_a_run_that_fills_the_cores_has_measured_its_own_crowding(physical_cores):
    made = loading(390, 10, workers=4, wait_ms=90, readings={series.CPU_WORKERS: 3.9})
    assert pipeline(made, cores=4, physical_cores=physical_cores).batch_s == pytest.approx(0.1, rel=0.02)


def test_taking_batches_from_workers_is_no_part_of_the_steps_cpu_time():
    counts, readings = {"hand_over": Mean(0.004, 1)}, {series.CPU_MAIN: (10 + 4) / 30}
    made = replace(loading(30, 10, workers=1, counts=counts, readings=readings), models=(Model("net", {"cpu": 9}),))
    assert pipeline(made).step_cpu_s == pytest.approx(0.010)


def test_a_large_process_pays_more_for_each_start_of_workers():
    small, large = (
        loading(70, 30, counts={"passes": 20}, readings={series.RAM_MAIN: size * GIB}) for size in (0.5, 16)
    )
    longer_s = 100 / gain_from_workers(large) - 100 / gain_from_workers(small)
    assert 0.3 < longer_s / 20 < 0.7  # each start, at about 20 ms for each GB and the first worker


@pytest.mark.parametrize("measured", [{"start": Wait(3.0)}, {"hand_over": Mean(0.02, 1)}])
def test_what_one_loaders_workers_cost_is_expected_of_anothers(measured):
    def beside(**counts):
        made = loading(70, 30, counts={"passes": 20})
        other = LoaderTally(batches=20, worker_starts=3, passes=3, **counts)
        loaders = made.loaders | {"val_loader": Loader("val_loader", "Statements", 1, batch_tensors=2)}
        return replace(
            made, loaders=loaders, total=replace(made.total, loaders=made.total.loaders | {"val_loader": other})
        )

    cheap = {"start": Wait(0.03), "hand_over": Mean(0.001, 1)}
    assert gain_from_workers(beside(**cheap)) > 1.3 * gain_from_workers(beside(**cheap | measured))


def test_only_a_model_on_the_cpu_may_gain_from_warmer_caches():
    on_gpu = loading(70, 30, line=0.82)
    on_cpu = replace(on_gpu, models=(Model("model", {"cpu": 1000}),))
    gpu, cpu = (
        finding(judged(made, on=machine(gpus)), "slow-line")["speedup"] for made, gpus in ((on_gpu, 1), (on_cpu, 0))
    )
    assert (cpu["low"], cpu["expected"]) == (gpu["low"], gpu["expected"])
    assert cpu["high"] > 1.1 * gpu["high"]


def test_larger_batches_may_also_save_most_of_what_the_loop_does_at_each_step():
    gain = finding(judged(looping(10, 3.0, forward=6, save=4)), "small-steps")["speedup"]
    assert gain["expected"] == pytest.approx(1 / (1 - 0.75 * 0.5))
    assert gain["high"] > 1 / (1 - 0.75 * 0.9)


@pytest.mark.parametrize(("last_size", "settings"), [(32, {"batch_size": 128}), (4096, None), (8, None)])
def test_no_batch_size_is_advised_from_the_last_of_several(last_size, settings):
    made = looping(12, 3.0, forward=2, backward=1, loader={"batch_size": last_size})
    assert finding(judged(made), "small-steps")["settings"] == settings


def test_a_measured_cure_has_a_range_though_all_its_epochs_gained_the_same():
    made = replace(loading(70, 30), fixes={"train_loader": MeasuredFix("2 workers", 2.0, 2.0, 2.0, "code")})
    gain = finding(judged(made), "measured-fix")["speedup"]
    assert (gain["low"], gain["expected"], gain["high"]) == pytest.approx((1.64, 2.0, 2.44), abs=0.01)


def test_headroom_fits_gpu_memory():
    memory = {series.of_gpu(0, series.GPU_MEMORY): 4 * GIB}
    assert finding(judged(loading(1000, 20, 4, readings=memory)), "headroom")["title"].startswith("2 more models")


def test_headroom_charges_a_step_that_queues_for_a_core_with_one_core_only():
    crowded = loading(240, 13, 4, readings={series.CPU_MAIN: 0.3, series.CPU_QUEUED: 0.2})
    assert finding(judged(crowded), "headroom")["title"].startswith("2 more models")


def test_a_cause_replaces_the_line_that_it_explains_and_the_workers_that_it_needs_no_more():
    indexing = replace(loading(9, 2, batch_size=512, line=0.9), sites={"lookup": replace(LOOKUP, call=None)})
    assert codes(judged(indexing)["findings"]) == ["row-by-row", "slow-loader"]


def test_cheap_rows_are_not_blamed_for_workers_that_restart():
    restarting = replace(loading(0.8, 30, 1, counts=RESTARTS), sites={})
    assert codes(judged(restarting)["findings"]) == ["worker-restart", "slow-loader"]


def test_whole_batches_from_a_batch_sampler_are_not_row_by_row():
    assert "row-by-row" not in codes(judged(loading(5, 2, batch_size=512, collates_items=False))["findings"])


def test_no_queue_is_spoken_of_where_there_is_none():
    assert "queue" not in str(judged(loading(70, 30, line=0.5))["findings"])


def test_before_after_and_what_was_predicted():
    before, after = loading(70, 30), replace(loading(70, 30, workers=3), id=2, name="cell 8")
    predicted = finding(judged(before), "more-workers")["speedup"]
    assert judged(before, after)["comparison"] == {
        "before": "cell 7",
        "unit": "samples/s",
        "rate_before": pytest.approx(320),
        "rate_after": pytest.approx(32_000 / 30),
        "finding": "more-workers",
        "predicted": predicted,
        "one_time_s": None,
        "gain_with_one_time": None,
        "pays_after_epochs": None,
        "with_pauses": False,
    }
    assert judged(after, replace(after, id=3))["comparison"] is None


def test_advice_that_was_not_followed_has_no_prediction():
    slow = loading(70, 30, line=0.9)
    again = judged(slow, replace(slow, id=2))["comparison"]
    assert (again["rate_after"], again["finding"], again["predicted"]) == (again["rate_before"], None, None)
    assert judged(slow, replace(loading(7, 30), id=2))["comparison"]["finding"] == "slow-line"
    fewer = judged(loading(200, 30, workers=1), replace(loading(200, 30), id=2))
    assert fewer["comparison"]["finding"] is None


def test_worker_advice_shares_the_cores_among_a_machines_ranks():
    alone, shared = (
        finding(judged(loading(200, 10), on=machine(cores=8, ranks_here=n)), "more-workers") for n in (1, 4)
    )
    assert (alone["settings"]["num_workers"] >= 6, shared["settings"]["num_workers"]) == (True, 2)
    assert "8 cores, shared by 4 ranks" in shared["evidence"]


def test_a_gpu_that_spins_while_another_rank_loads_is_not_computing():
    ranks = (Rank(0, machine(), run(util=100, wait_s=0, idle_s=0)), Rank(1, machine(), loading(60, 40)))
    job = judged(replace(ranks[0].run, ranks=ranks))
    assert (job["verdict"], job["rank"], job["findings"][0]["code"]) == ("waiting-for-data", 1, "straggler-rank")
    assert job["ranks"][0]["exchange_s"] == pytest.approx(60)
    assert job["ranks"][0]["time_s"]["compute"] == pytest.approx(40)


def test_cores_that_no_worker_uses_are_not_called_full():
    summary = judged(loading(3, 12, batch_tensors=5), on=machine(cores=2))
    assert finding(summary, "cpu-limit")["title"].startswith("Workers would not make train_loader much faster")


def crowded(device="cpu", workers_cores=1.6):
    """Two cores. Of each step's 20 ms, the model runs for 12 and queues for 8, and a batch's waking queues 4 more."""
    readings = {series.CPU_MAIN: 0.3, series.CPU_QUEUED: 0.3, series.CPU_WORKERS: workers_cores, series.CPU_FREE: 0.1}
    made = loading(80, 20, workers=2, cpu=0.8, line=1.0, load={"queued_s": 16}, readings=readings)
    return replace(made, models=(Model("model", {device: 1000}),))


def test_a_model_on_the_cpu_also_gains_the_cores_that_its_workers_held():
    assert pipeline(crowded(), cores=2).step_s == pytest.approx(0.012)
    summary = judged(crowded(), on=machine(0, cores=2))
    limit, line = (finding(summary, code) for code in ("slow-loader", "slow-line"))
    assert limit["evidence"].endswith("For another 20% of the run, the model waits for a core that a worker has.")
    assert 40 / 20 < line["speedup"]["expected"] <= limit["speedup"]["expected"] == pytest.approx(40 / 12, abs=0.01)


@pytest.mark.parametrize(("made", "gpus"), [(crowded("cuda:0"), 1), (crowded(workers_cores=0.2), 0)])
def test_but_not_a_model_on_a_gpu_nor_the_cores_that_other_programs_hold(made, gpus):
    limit = finding(judged(made, on=machine(gpus, cores=2)), "slow-loader")
    assert ("a core" in limit["evidence"], limit["speedup"]["expected"]) == (False, 2.0)


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (looping(30, copy=80, forward=20), ["slow-line"]),
        (looping(30, copy=80, forward=20, loader={"batch_bytes": 400e6}), ["pin-memory"]),
        (looping(30, copy=30, forward=70), ["small-steps"]),
        (looping(95, copy=80, forward=20), []),
    ],
)
def test_a_copy_is_blamed_only_for_idle_time_that_nothing_else_explains(made, expected):
    assert codes(judged(made)["findings"], alarms_only=True) == expected


@pytest.mark.parametrize(("line_s", "words"), [(20, "Most of the rest goes"), (2, "The rest goes")])
def test_launching_is_not_given_the_time_of_a_slow_line(line_s, words):
    assert words in finding(judged(looping(20, forward=100 - line_s, save=line_s)), "small-steps")["evidence"]


@pytest.mark.parametrize(
    ("callee", "is_advised"), [(None, True), ("torch.max", True), ("scipy.linear_sum_assignment", False)]
)
def test_a_loop_is_not_blamed_for_the_work_of_another_library(callee, is_advised):
    site = SourceLine(Location("cell 7", 5, "<module>"), "match(row)", None, "host", callee=callee, in_inner_loop=True)
    (found,) = slow_lines(looping_in({"line": site}, {"line": 60}))
    assert ("whole batch" in found["fix"]) is is_advised


def test_a_line_that_ends_in_a_copy_is_named_once_and_may_gain_that_too():
    sites = {"made": replace(COPY, kind="host", callee="torch.randn"), "copy": COPY}
    (found,) = slow_lines(run(idle_s=0, util=15, sites=sites, tally={"loop": {"made": 60, "copy": 30, "hidden": 10}}))
    assert 'device="cuda:0"' in found["fix"]
    assert (found["speedup"]["expected"], found["speedup"]["high"]) == pytest.approx((2.5, 10), abs=0.01)
