"""Each worker starts a thread pool of its own, and together they fight for the cores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import snippets, words
from nbmonitor.diagnosis.cost_model import SlowLoader
from nbmonitor.diagnosis.results import Finding

# A judgement: how much of the CPU time must be on helper threads, and how much of loading must queue for a core.
MUCH = 0.25
OPENCV, OPENCV_LIMIT, OTHER_LIMIT = "OpenCV", "`cv2.setNumThreads(0)`", "`threadpoolctl.threadpool_limits(1)`"


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    load, now = slow.tally.load, slow.now
    uses_helpers = load.helper_cpu_s > MUCH * (load.cpu_s + load.helper_cpu_s)
    if now.workers > 1 and uses_helpers and load.queued_s > MUCH * load.wall_s:
        ran = _pools_that_ran(slow)
        pools = words.listing([f"{name} with {count} threads" for name, count in ran.items()])
        calls = (
            [OPENCV_LIMIT]
            if list(ran) == [OPENCV]
            else [OTHER_LIMIT, *[OPENCV_LIMIT] * (OPENCV in slow.loader.thread_pools)]
        )
        snippet = snippets.with_cure(slow.loader, {"one_thread": True})
        yield slow.finding(
            f"Threads inside the workers of {slow.loader.label} fight for the cores",
            f"Each of {now.workers} workers runs {pools or 'threads of its own'}, on {words.cores(now.cores)}. "
            f"They queue for a core {words.percent(load.queued_s / load.wall_s)} of the time.",
            f"Call {words.listing(calls)} in each worker, from a `worker_init_fn`."
            + " The code below does that for you." * bool(snippet),
            # Threads that wait for each other spin, which looks like work. So this is the least certain gain.
            slow.gain(replace(now, load_cpu_s=load.cpu_s / load.batches / 2, load_wait_s=0.0), doubt=1.0),
            snippet=snippet,
        )


def _pools_that_ran(slow: SlowLoader) -> dict[str, int]:
    """Judged by where the workers' samples fell. Empty if that leaves more than one."""
    pools = slow.loader.thread_pools
    in_opencv = sum(line.share for line in slow.lines if (line.site.call or line.site.callee or "").startswith("cv2."))
    possible = {name: count for name, count in pools.items() if (name == OPENCV) == (in_opencv >= 0.5)}
    return possible if len(possible) == 1 and (slow.lines or len(pools) == 1) else {}
