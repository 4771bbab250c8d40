"""Loading spends its time waiting, not computing, or a tf.data pipeline opens a file for each example."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.cost_model import SlowLoader, is_worth_a_change
from nbmonitor.diagnosis.results import Finding

PRODUCERS = ("multiprocessing.", "queue.", "threading.", "concurrent.")


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    if slow.analysis.run.loads_data_once:  # copying or packing the files would read each of them too
        return
    name, now = slow.loader.label, slow.now
    if reading := [stage for stage in slow.loader.stages if stage.reads_files]:
        site = slow.analysis.run.sites[reading[0].site]
        if is_worth_a_change(gain := slow.gain(now.loading_less(sum(map(slow.share_of, reading))), doubt=0.5)):
            yield slow.finding(
                f"{name} reads one file for each example",
                f"`{site.call}` opens and prepares them anew in every epoch{words.a_batch(reading[0].batch_s)}.",
                "Pack the examples once, at their final size, into a few TFRecord files, and read those with "
                "`tf.data.TFRecordDataset`. If they fit in memory, put `.cache()` after this `map` instead.",
                gain,
                location=site.location,
            )
    elif _waits_for_storage(slow) and is_worth_a_change(gain := slow.gain(replace(now, load_wait_s=0.0))):
        yield slow.finding(
            f"{name} waits for storage or the network",
            f"Of the {words.duration(slow.load_s)} that a batch takes to load, "
            f"{words.percent(min(1.0, now.load_wait_s / slow.load_s))} is waiting, with the CPU idle.",
            "If the data is on a network or a mounted drive, copy it to local disk. If it is in many small files, "
            "pack them into a few large ones.",
            gain,
        )


def _waits_for_storage(slow: SlowLoader) -> bool:
    """And not for the user's own threads or processes."""
    for_producers = sum(line.share for line in slow.lines if (line.site.call or "").startswith(PRODUCERS))
    has_other_cause = for_producers >= 0.5 or slow.analysis.waits_for_helpers(slow) or slow.has_full_queue
    return slow.now.load_wait_s > slow.now.load_cpu_s and not has_other_cause
