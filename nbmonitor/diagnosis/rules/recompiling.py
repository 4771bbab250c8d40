"""A function is compiled again and again."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding, Speedup

# Judgements. torch rightly compiles a second time for a new shape, and a third for evaluation.
AGAIN_AND_AGAIN, MUCH, NOTICED_S = 5, 0.15, 0.5
ADVICE = {
    "torch": "If you call `torch.compile` in the loop, call it once, before. Give it numbers that change as tensors, "
    "and if the shapes change, pass `dynamic=True`.",
    "tensorflow": "If you apply `tf.function` in the loop, apply it once, before. Give it numbers that change as "
    "tensors, and if the shapes change, pass `reduce_retracing=True` or an `input_signature`.",
}
# JAX's hooks tell which of these it was, and a piece of their reason picks the advice.
FOR_JAX = {
    "new function": "Define the function and apply `jax.jit` once, before the loop. Pass what changes as arrays.",
    "another shape": "Pad the batches to a few fixed sizes, and keep their types the same.",
    "single operations": "If it works on a list or an array that grows, use NumPy there, or do it once after the loop. "
    "Otherwise keep its shapes the same, and move it into a function that you jit once.",
    "static argument": "If that value is a number, take it out of `static_argnums` or `static_argnames`.",
}


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    run, found = analysis.run, analysis.run.work.recompiled
    if found is None or found.times < AGAIN_AND_AGAIN:
        return
    # TensorFlow also optimises each new graph as it first runs, which cannot be told from the work of that step.
    in_warmup_s = run.total.warmup_s * (found.times - 1) / found.times * (found.library == "tensorflow")
    seconds = min(run.total_s, found.seconds)
    least, most = (cost_model.gain_for_cell(analysis, each, doubt=0.4) for each in (seconds, max(seconds, in_warmup_s)))
    likely = cost_model.gain_for_cell(analysis, (seconds + max(seconds, in_warmup_s)) / 2)
    if seconds >= max(NOTICED_S, MUCH * run.total_s):
        reason = f"`{found.reason}` no longer held" if found.library == "torch" else found.reason
        yield Finding(
            "warning",
            f"`{found.function}` was compiled {found.times} times",
            f"Compiling anew has taken {words.duration(seconds)} of {words.duration(run.total_s)}. The last "
            f"time, {reason}.",
            ADVICE.get(found.library) or next((fix for why, fix in FOR_JAX.items() if why in found.reason), ""),
            location=found.location,
            speedup=Speedup(likely.expected, least.low, max(least.high, most.expected)),
        )
