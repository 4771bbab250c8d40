"""A tf.data pipeline makes a batch only when the model asks for it, so the two take turns."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.cost_model import SlowLoader, is_worth_a_change
from nbmonitor.diagnosis.results import Finding


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    wait_s = slow.batch_wait_s
    if slow.loader.prefetches is False and is_worth_a_change(gain := slow.gain_from_threads(wait_s, doubt=0.25)):
        yield slow.finding(
            f"{slow.loader.label} and the model take turns",
            f"A batch takes {words.duration(wait_s)} to make and {words.duration(slow.now.batch_s - wait_s)} to use, "
            "and the next is not begun until the step has ended.",
            "End the pipeline with `.prefetch(tf.data.AUTOTUNE)`.",
            gain,
        )
