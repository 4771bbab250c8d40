"""Loading keeps every core busy, so more workers cannot help."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.cost_model import SlowLoader, is_worth_a_change
from nbmonitor.diagnosis.results import Finding

LESS_WORK = "Only less work for each example can help."
IN_TF_DATA = (
    "Put `.cache()` after the stages that are not random, or move the augmentation into the model as Keras layers, "
    "which run on the GPU."
)


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    has_stages = slow.is_tf_data and not slow.loader.wraps_a_generator
    more, doubt = "parallel calls" if has_stages else "workers", 0.4 if slow.is_tf_data else 0.3
    fix = IN_TF_DATA if has_stages and slow.analysis.could_cache(slow) else LESS_WORK
    gain = slow.gain(replace(slow.now, load_cpu_s=0.0), doubt)
    if slow.fills_cores and not slow.has_full_queue and (slow.is_tf_data or is_worth_a_change(gain)):
        title = f"{slow.loader.label} keeps the CPU full: more {more} will not help"
        evidence = (
            f"Loading a batch needs {words.duration(slow.batch_cpu_s)} of CPU time. {slow.analysis.cores_sentence}."
        )
        if not (slow.is_tf_data or slow.loader.num_workers):  # so the cores are not full yet
            title = f"Workers would not make {slow.loader.label} much faster: they would fill the CPU"
            evidence = f"The step needs {words.duration(slow.now.step_cpu_s)} of CPU time. {evidence}"
        yield slow.finding(title, evidence, fix, gain)
