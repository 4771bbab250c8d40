"""A GPU of this machine does nothing: a second one, or one that is hidden from CUDA."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.case import Case
from nbmonitor.diagnosis.finding import Finding
from nbmonitor.diagnosis.verdict import Verdict

CODE = "gpu-unused"
IDLE_SHARE = 0.05


def check(case: Case, verdict: Verdict) -> Iterator[Finding]:
    machine = case.machine
    if case.runs_on_cpu and machine.hidden_gpus and not machine.gpus:
        yield Finding(
            CODE,
            "critical" if verdict == "not-on-gpu" else "info",
            "The GPU is hidden from this process",
            f"The machine has {words.count(machine.hidden_gpus, 'GPU')}, but CUDA_VISIBLE_DEVICES names none.",
            'To use one, restart Python and set `os.environ["CUDA_VISIBLE_DEVICES"] = "0"` first of all.',
        )
    idle = [
        f"cuda:{gpu.index}"
        for gpu in machine.gpus
        if gpu not in case.gpus_in_use and (busy := case.busy_share_of(gpu)) is not None and busy < IDLE_SHARE
    ]
    if idle and case.gpus_in_use and verdict != "unknown":
        advice = (
            "Train another fold on it, or try `model = nn.DataParallel(model)` and time it: "
            "with a small model, two GPUs can be slower than one."
            if verdict == "compute-bound"
            else "Leave it for now: another GPU cannot help while the first one waits."
        )
        used = words.listing([f"cuda:{index}" for index in case.run.cuda_indices])
        title = f"{words.listing(idle)} {'is' if len(idle) == 1 else 'are'} idle"
        yield Finding(CODE, "info", title, f"The model is only on {used}.", advice)
