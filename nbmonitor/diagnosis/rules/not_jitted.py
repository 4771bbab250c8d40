"""JAX or TensorFlow runs a part of each step, or all of it, one operation at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding

REMOVED = 0.95  # a judgement: the jitted call takes some time too
REMOVED_BY_A_GRAPH = 0.8  # a judgement: a graph still launches its kernels one by one, though not from Python
EAGER_TRAINING = (
    "TensorFlow runs the steps eagerly",
    "The weights are updated",
    "Put the whole step into one function, and write `@tf.function` above it. "
    "If you use `fit`, leave out `run_eagerly=True` once you have finished debugging.",
)
EAGER_INFERENCE = (
    "TensorFlow runs the model eagerly",
    "It is called",
    "If you call `model(x)` yourself, and `x` keeps its shape, use `model.predict_on_batch(x)` instead. "
    "If you use `predict` or `evaluate`, leave out `run_eagerly=True` once you have finished debugging.",
)


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    yield from _in_tensorflow(analysis) if analysis.run.is_eager else _in_jax(analysis)


def _in_tensorflow(analysis: RunAnalysis) -> Iterator[Finding]:
    """Only a GPU's idle time shows what that costs. On the CPU, nothing tells the launching from the work."""
    run, seconds = analysis.run, analysis.unexplained_idle_s
    title, what, advice = EAGER_TRAINING if run.work.updates_eagerly else EAGER_INFERENCE
    evidence = f"{what} outside any graph, so Python starts each small operation by itself."
    place = run.work.call.location if run.work.call and not run.work.updates_eagerly else None
    is_all_eager = run.work.updates_eagerly or not run.total.updates  # otherwise the idle time may be the graph's
    leaves_gpu_idle = analysis.gpu_busy_share is not None and analysis.is_worth_advice(seconds)
    if leaves_gpu_idle and is_all_eager:
        evidence += f" The {analysis.device} stands idle within the steps for {analysis.part_of_run(seconds)}."
        gain = cost_model.gain_in_loop(analysis, REMOVED_BY_A_GRAPH * seconds, doubt=0.5)
        yield Finding(analysis.severity_in_loop, title, evidence, advice, location=place, speedup=gain)
    elif leaves_gpu_idle or (analysis.device == "CPU" and analysis.enough_seen and not analysis.misses_gpu):
        yield Finding("info", title, f"{evidence} How long that takes is not measured.", advice, location=place)


def _in_jax(analysis: RunAnalysis) -> Iterator[Finding]:
    lines = analysis.unjitted_lines
    seconds = sum(line.seconds for line in lines)
    if analysis.is_worth_advice(seconds):
        gain = cost_model.gain_in_loop(analysis, REMOVED * seconds, doubt=0.5)
        # Each operation was also compiled by itself, which may take far longer than compiling the step.
        most = cost_model.gain_in_loop(analysis, seconds + analysis.tally.warmup_s, doubt=0.5)
        trains = analysis.run.total.updates
        whole = "the whole step, with the update of the weights," if trains else "the model's call and that work"
        yield Finding(
            analysis.severity_in_loop,
            f"Work outside `jax.jit` takes {analysis.part_of_run(seconds)}",
            "JAX runs it one small operation at a time, and the model stands idle for that "
            f"{words.duration(seconds / max(1, analysis.steps))} a step. The slowest line is `{lines[0].text}`",
            f"Put {whole} into one function, and write `@jax.jit` above it. With flax's NNX, write `@nnx.jit`.",
            location=lines[0].site.location,
            speedup=replace(gain, high=most.high),
        )
