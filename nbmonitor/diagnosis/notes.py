"""What the reader should know beside the findings: what is not measured and why, and how the recording ended."""

from __future__ import annotations

from nbmonitor import jax_version
from nbmonitor.diagnosis import trend, words
from nbmonitor.diagnosis.results import JudgedRun
from nbmonitor.recording import series
from nbmonitor.recording.records import LONG_CELL_S, Rank, Recording, Run

LAST_MOMENTS_S = 60.0  # a judgement: long enough to show which way memory was going
RAM_RAN_OUT = 0.85  # a judgement: the last reading is some seconds older than the end, so it need not be full


def notes_on(recording: Recording, run: Run | None, mention_no_gpu: bool = True) -> list[str]:
    """Those on the whole recording, and on that one of its runs."""
    notes = [abrupt_end(recording)] if recording.ended_abruptly else []
    if recording.failure and run and run is recording.latest:
        notes.append(f"The script {recording.failure}.")
    notes += _fates(run.ranks if run else ())
    machine = recording.machine
    reason = None if machine.has_tpu and not machine.gpus else machine.no_gpu_reason
    if reason and mention_no_gpu:
        notes.append(f"No {machine.accelerator} readings: {reason}.")
    if run and run.no_lines:
        notes.append(f"Line sampling cannot name slow lines here: {run.no_lines}.")
    elif run and run.lines_by_thread:
        notes.append(
            "Lines that wait, or that make one long call, are measured in full. Short lines of plain Python may cost "
            f"more than shown, or be missing, because {run.lines_by_thread}."
        )
    if run and run.unseen:
        notes.append(f"The wait for data is not measured: {run.unseen}.")
    if run and not run.models and (jax := machine.versions.get("jax")) and jax_version.is_before(jax):
        notes.append(
            f"If the model is JAX's: its steps are seen from JAX {jax_version.OLDEST_JAX} on, and this is {jax}."
        )
    if recording.unwatched:
        script = recording.unwatched
        notes.append(
            f"{script} runs in another process, so only its CPU, memory and GPU show here. For a verdict, use "
            f"`!nbmonitor run {script}`, or `!torchrun … -m nbmonitor run {script}`."
        )
    return [*notes, *recording.notes]


def brief_test(test: JudgedRun) -> str:
    run = test.record
    ran = f"{run.label} ran a model for {words.duration(run.total.elapsed_s)} with no optimizer's step"
    is_mostly_other_work = run.total_s >= max(LONG_CELL_S, 2 * run.total.active_s)
    return f"Since then, {ran}. {test.summary.headline}.{_costliest_line(test) * is_mostly_other_work}"


def _costliest_line(cell: JudgedRun) -> str:
    lines = cell.summary.activity_lines
    return f" Its costliest line took {words.duration(lines[0].seconds)}: `{lines[0].source}`" if lines else ""


def long_cell(cell: JudgedRun, device: str) -> str:
    run = cell.record
    idle = f", and left the {device} idle" * (cell.summary.verdict == "host-bound")
    return (
        f"Since then, {run.label} has run for {words.duration(run.total_s)} with no step of a model "
        f"seen{idle}.{_costliest_line(cell)}"
    )


def beyond_the_checks(judged: JudgedRun | None) -> list[str]:
    """So that a busy device is not taken to mean that there is nothing to gain."""
    if not judged or judged.summary.verdict != "compute-bound" or judged.record.is_opaque:
        return []
    is_quiet = all(each.severity == "info" for each in judged.findings)
    return ["The model itself may still be made faster. A profiler can show where its time goes."] * is_quiet


def _fates(ranks: tuple[Rank, ...]) -> list[str]:
    if len(ranks) == 1:
        return [f"The script {rank.fate}." for rank in ranks if rank.fate]
    numbers: dict[str, list[str]] = {}
    for rank in ranks:
        if rank.fate:
            numbers.setdefault(rank.fate, []).append(str(rank.number))
    return [f"Rank{'s' * (len(each) > 1)} {words.listing(each, most=8)} {fate}." for fate, each in numbers.items()]


def abrupt_end(recording: Recording) -> str:
    during = f"during {recording.running}" if recording.running else "while nothing was running"
    note = f"The run ended abruptly, {during}."
    points, limit = recording.points, recording.machine.ram_bytes
    used = trend.last(points, series.RAM)
    if used is None or not limit:
        return note
    since_s = max(points[0].start_s, points[-1].end_s - LAST_MOMENTS_S)
    change = trend.rise(points, series.RAM, since_s)
    note += (
        f" Memory (RAM) was at {words.size(used)} of {words.size(limit)}, {'up' if change >= 0 else 'down'} "
        f"{words.size(abs(change))} in the last {words.duration(points[-1].end_s - since_s)}."
    )
    return note + " It probably ran out." * (used >= RAM_RAN_OUT * limit)
