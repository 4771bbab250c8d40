"""One line, or one function all over, takes much of the loading, holds up the loop, or takes long outside the steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from nbmonitor.diagnosis import activities, cost_model, library_advice, line_advice, several_lines, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.cost_model import SlowLoader, is_worth_a_change
from nbmonitor.diagnosis.lines import LineCost
from nbmonitor.diagnosis.results import Finding, Speedup
from nbmonitor.recording import series
from nbmonitor.recording.records import Stage

# Judgements: the least share of loading that singles a line out, and the most lines to name.
OF_LOADING, MOST_LINES = 0.2, 3
ENOUGH_SAMPLED_S = 0.1  # a judgement: fewer samples could put any line on top
STAGE_GAIN = 1.25  # a judgement: stages overlap, so a smaller gain from one of them is too unsure
NOTICED_S, OF_CELL = 3.0, 0.2  # judgements: the least time outside the steps, and the least share that singles it out
NOTICED_BESIDE_STEPS_S = 30.0  # a judgement: longer than it usually takes to import a library or load a model
ONCE = "If its result is the same each time, compute it once, before the loop. What is fitted on a fold has to stay."
MOVE_ONCE = "If it moves the same data or model at each step, move that once, before the loop."
AROUND_MODEL = " That is the library's own work around the model's calls, such as tokenizing."
IN_STEP = " It runs on the CPU, in the middle of the model's own work."
BESIDE_MODEL = " That is only what this line does besides running the model."
IS_CACHED = (
    "The cache that `fix` made fills in the first epoch. After that, this line runs only if it is part of the "
    "transform or of collating, or if the cache is full."
)


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    run = slow.analysis.run
    for stage in slow.loader.stages:
        share, site = slow.share_of(stage), run.sites[stage.site]
        shares = slow.sharing(partial(_share_of_stage, stage))
        if stage.call == "from_generator":
            shares = [(each, min(part, each.saved_by_threads(line_advice.GENERATOR_WORKERS))) for each, part in shares]
        gain = slow.gain_without(shares, doubt=0.4)
        if stage.batch_s is not None and not stage.reads_files and share >= OF_LOADING and gain.expected > STAGE_GAIN:
            title = f"{words.percent(share)} of loading: `{site.call}`"
            others = [each.loader.name for each, _ in shares[1:]]
            evidence = f"This stage holds up {slow.loader.label}{words.a_batch(stage.batch_s)}."
            evidence += f" The gain includes {words.listing(others, most=3)}." if others else ""
            advice = line_advice.for_stage(stage, slow.loader, run)
            yield slow.finding(title, evidence, advice, gain, location=site.location)
    sampled = slow.lines[:MOST_LINES] if sum(slow.tally.lines.values()) >= ENOUGH_SAMPLED_S else []
    # A library's own function is no lead where it only waits, or where the user never called it.
    needs_own_line = slow.analysis.waits_for_helpers(slow) or slow.loader.made_from
    leads = (each for each in sampled if (each.site.location if needs_own_line else each.is_named))
    named = [each for each in leads if each.share >= OF_LOADING]
    for line in () if slow.has_full_queue else named:
        shares = slow.sharing(partial(SlowLoader.share_of_lines, lines=[line]))
        gain = slow.gain_without(shares)
        if is_worth_a_change(gain):
            costs = [
                f"{words.duration(share * each.load_s)} of each batch of {each.loader.label}"
                for each, share in shares[:MOST_LINES]
            ]
            evidence = f"It takes {words.listing(costs)}{_under(line)}."
            if line is named[0] and named[1:]:
                evidence += _together(
                    named, slow.gain_without(slow.sharing(partial(SlowLoader.share_of_lines, lines=named))), gain
                )
            advice = IS_CACHED if slow.loader.is_cached else _for_other_processes(slow.analysis, line)
            advice = advice or line_advice.for_cache_in_workers(slow.loader, line.site, run)
            advice = advice or line_advice.for_line(line.site, run)
            offer = library_advice.offer_to_fix(slow.loader)
            finding = slow.finding(_of_loading(line), evidence, advice or offer, gain, location=line.site.location)
            # In one pass, not even a cache does away with the line, so any cure stands before it.
            yield replace(finding, severity="info") if run.loads_data_once and not advice else finding
    if sampled and not (slow.has_full_queue or slow.is_tf_data or slow.loader.is_cached):
        yield from several_lines.in_loading(slow, OF_LOADING)


def _share_of_stage(stage: Stage, slow: SlowLoader) -> float:
    return sum(slow.share_of(each) for each in slow.loader.stages if each.site == stage.site)


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    yield from _outside_steps(analysis)
    yield from _copying(analysis)
    for wait in (wait for wait in analysis.costly_waits if wait.waits_for_sampler):
        line = next(line for line in wait.lines if line.site.kind == "sampler")
        yield wait.finding(
            _of_loading(line),
            f"This line of the sampler takes {words.duration(line.share * wait.load_s)} of each batch of "
            f"{wait.loader.label}. A sampler runs in the training process, so workers cannot help.",
            "If it draws one index at a time, have it draw those of a whole epoch at once." * bool(line.site.location),
            cost_model.speedup(analysis, line.share * wait.data_s),
            location=line.site.location,
        )
    named = [line for line in analysis.host_lines if line.is_named and not line.site.imports]
    lines = [line for line in named if line.site.kind in ("host", "sync") or line.site.feeds_model]
    costly = [line for line in lines[:MOST_LINES] if analysis.is_worth_advice(line.seconds)]
    causes = {line: line.cause for line in costly}
    for whole, together in several_lines.in_loop(analysis, lines):
        yield whole
        causes |= dict.fromkeys(together, whole.cause)
        adds_nothing = [line for line in together if line_advice.for_line(line.site, analysis.run) in ("", whole.fix)]
        costly = [line for line in costly if line not in adds_nothing]
    for line in costly:
        feeds = line.site.feeds_model
        alike = [each for each in costly if each.site.feeds_model == feeds]
        evidence = f"The model stands idle for it {analysis.for_each_step(line.seconds)}"
        evidence += f"{_under(line)}." + " The step needs its result, so it counts as loading." * feeds
        evidence += IN_STEP * line.site.in_step
        evidence += AROUND_MODEL if analysis.is_around_model(line) else BESIDE_MODEL * analysis.calls_model(line)
        gain = cost_model.gain_in_loop(analysis, line.seconds)
        # Its copy may go with it, but may also have been only a wait for the GPU.
        copy_s = sum(each.seconds for each in analysis.copying_lines if each.place == line.place)
        gain = replace(gain, high=max(gain.high, cost_model.gain_in_loop(analysis, line.seconds + copy_s).expected))
        if line is alike[0] and alike[1:]:
            evidence += _together(alike, cost_model.gain_in_loop(analysis, sum(each.seconds for each in alike)), gain)
        yield Finding(
            analysis.severity_in_loop,
            f"{analysis.part_of_run(line.seconds)}: `{line.text}`",
            evidence,
            _for_other_processes(analysis, line)
            or line_advice.for_line(line.site, analysis.run)
            or line_advice.beside_gpu(line.site, analysis.run),
            location=line.site.location,
            speedup=gain,
            cause=causes[line],
        )


def _outside_steps(analysis: RunAnalysis) -> Iterator[Finding]:
    """Lines that run again for each fold or trial, and those that take much of a cell's whole time."""
    run = analysis.run
    for line, paused in activities.paused_lines(run)[:MOST_LINES]:
        title = f"{words.percent(line.seconds / run.total_s)} of the whole time: `{line.source}`"
        each_s = line.seconds / paused.times if line.activity == "preparing" else line.seconds
        gain = cost_model.gain_for_cell(analysis, line.seconds - each_s)
        if line.seconds - each_s >= NOTICED_S and is_worth_a_change(gain):
            evidence = f"It ran before each of {paused.times} stretches of training, for {words.duration(each_s)} each."
            yield Finding(
                "warning", title, evidence, ONCE, location=line.location, speedup=gain, cause=str(line.location)
            )
        elif line.seconds >= max(NOTICED_BESIDE_STEPS_S if run.trains else NOTICED_S, OF_CELL * run.total_s):
            is_idle, device = analysis.leaves_gpus_idle and not run.trains, analysis.machine.accelerator
            evidence = f"It has taken {words.duration(line.seconds)}{f', while the {device} stood idle' * is_idle}."
            advice = f"If it needs no {device}, run it in a notebook without one and save its result." * is_idle
            yield Finding("info", title, evidence, advice, location=line.location, cause=str(line.location))


def _copying(analysis: RunAnalysis) -> Iterator[Finding]:
    """A copy also waits for queued kernels, so it gets only the idle time that nothing else can account for."""
    if not analysis.copying_lines or analysis.gpu_busy_share is None or analysis.verdict != "host-bound":
        return
    line, idle_s = analysis.copying_lines[0], analysis.unexplained_idle_s
    batch_bytes = sum((wait.loader.batch_bytes or 0) * wait.tally.batches for wait in analysis.waits)
    seconds = min(line.seconds, idle_s - analysis.in_model_s)
    seconds -= batch_bytes / cost_model.COPY_BYTES_PER_S  # which is a matter of pinning
    is_named = any(each.place == line.place and analysis.is_worth_advice(each.seconds) for each in analysis.host_lines)
    if line.site.location and analysis.is_worth_advice(seconds) and not (is_named or analysis.waits_for_launches):
        yield Finding(
            "warning",
            f"{analysis.part_of_run(seconds)}: `{line.text}`",
            f"The model stands idle for its copy {analysis.for_each_step(seconds)}.",
            line_advice.IN_INNER_LOOP if line.site.in_inner_loop else MOVE_ONCE,
            location=line.site.location,
            speedup=cost_model.gain_in_loop(analysis, seconds, doubt=0.4),
            cause=line.cause,
        )


def _of_loading(line: LineCost) -> str:
    return f"{words.percent(line.share)} of loading: `{line.text}`"


def _together(lines: list[LineCost], gain: Speedup, alone: Speedup) -> str:
    if f"{gain.expected:.1f}" == f"{alone.expected:.1f}":
        return ""
    others = "the next slowest line" if len(lines) == 2 else f"the next {len(lines) - 1} slowest lines"
    return f" Without both it and {others}, the run would be {gain.expected:.1f}× as fast."


def _for_other_processes(analysis: RunAnalysis, line: LineCost) -> str:
    cores = analysis.tally.mean(series.CPU_WORKERS)
    if not (line.site.call or "").startswith("multiprocessing.") or not cores or not analysis.machine.cores:
        return ""
    waiting = (
        f"It waits for your other processes, which keep {cores:.1f} of {words.cores(analysis.machine.cores)} busy."
    )
    is_full = (analysis.cores_busy or 0.0) >= cost_model.FULL_CORES * analysis.machine.cores
    return waiting + " More of them would not help, so make their work cheaper." * is_full


def _under(line: LineCost) -> str:
    return f", in `{words.public_call(line.site.call)}`" if line.site.call and line.site.location else ""
