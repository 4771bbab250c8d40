"""JAX runs a part of each step, or all of it, one operation at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding

REMOVED = 0.95  # a judgement: the jitted call takes some time too


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    lines = analysis.unjitted_lines
    seconds = sum(line.seconds for line in lines)
    if analysis.is_worth_advice(seconds):
        gain = cost_model.gain_in_loop(analysis, REMOVED * seconds, doubt=0.5)
        # Each operation was also compiled by itself, which may take far longer than compiling the step.
        most = cost_model.gain_in_loop(analysis, seconds + analysis.tally.warmup_s, doubt=0.5)
        yield Finding(
            analysis.severity_in_loop,
            f"Work outside `jax.jit` takes {analysis.part_of_run(seconds)}",
            "JAX runs it one small operation at a time, and the model stands idle for that "
            f"{words.duration(seconds / max(1, analysis.steps))} a step. The slowest line is `{lines[0].text}`",
            "Put the whole step into one function, with any update of the weights, and write `@jax.jit` above it. "
            "With flax's NNX, write `@nnx.jit`.",
            location=lines[0].site.location,
            speedup=replace(gain, high=most.high),
        )
