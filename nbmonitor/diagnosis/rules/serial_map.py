"""A stage of a tf.data pipeline works on one example at a time, while cores stand idle."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.cost_model import SlowLoader, is_worth_a_change
from nbmonitor.diagnosis.results import Finding


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    for stage in slow.loader.stages:
        is_serial = not stage.parallel and stage.call != "from_generator"
        if is_serial and is_worth_a_change(gain := slow.gain_from_parallel_calls(stage)):
            site = slow.analysis.run.sites[stage.site]
            function = stage.function if stage.function.isidentifier() and stage.function != "lambda" else "..."
            yield slow.finding(
                f"`{site.call}` in {slow.loader.label} runs on one thread",
                f"It takes one example at a time{words.a_batch(stage.batch_s)}. {slow.analysis.cores_sentence}.",
                f"Use `.{stage.call}({function}, num_parallel_calls=tf.data.AUTOTUNE)`, and end the pipeline "
                "with `.prefetch(tf.data.AUTOTUNE)`.",
                gain,
                location=site.location,
            )
