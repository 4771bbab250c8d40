"""A model, or a part of one that runs, was never moved to the GPU."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import library_advice, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding, Severity
from nbmonitor.recording.records import Model


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    if analysis.runs_on_cpu and analysis.machine.gpus:
        yield _whole(analysis)
    elif analysis.run.gpu_indices and analysis.verdict != "unknown":
        for model in analysis.run.models:
            if "cpu" in model.parameters and not model.offloaded:
                yield _part(analysis, model, "info" if analysis.verdict == "compute-bound" else "warning")


def _whole(analysis: RunAnalysis) -> Finding:
    models, kind = analysis.run.models, analysis.gpu_kind
    names = [f"a {model.name}" if model.is_unnamed else model.name for model in models]
    parameters = sum(model.parameters["cpu"] for model in models)
    has = f"the machine has a {analysis.machine.gpus[0].name or 'GPU'}"
    if analysis.run.framework == "jax":  # which does not say which of its arrays are parameters
        evidence = f"JAX computes on the CPU, though {has}."
    else:
        evidence = f"{_all_on_cpu(parameters)}, though {has}."
    is_tpu = analysis.machine.accelerator == "TPU"
    advice = (
        library_advice.TO_THE_TPU[analysis.run.framework]
        if is_tpu
        else library_advice.TO_THE_GPU.get(library_advice.library_of_work(analysis.run), "")
    )
    moves = words.listing(list(dict.fromkeys(_move(model, kind) for model in models)))
    title = f"{words.listing(names)} {'is' if len(names) == 1 else 'are'} on the CPU"
    first = f"Add {moves} before the loop, and"
    if models[0].is_loose:
        title, first = "The weights are on the CPU", f"{_make_on(kind)}. Then add"
    return Finding(
        "critical" if analysis.verdict == "not-on-gpu" else "info",
        title,
        evidence,
        advice.format(kind=kind) or f'{first} `x, y = x.to("{kind}"), y.to("{kind}")` for each batch.',
    )


def _part(analysis: RunAnalysis, model: Model, severity: Severity) -> Finding:
    device = analysis.run.gpu_devices[0]
    names = [f"{model.name}.{part}".rstrip(".") for part in model.cpu_parts] or [model.name]
    total = sum(model.parameters.values())
    title = f"{words.listing(names)} {'runs' if len(names) == 1 else 'run'} on the CPU"
    advice = f"Add {_move(model, device)} after its last layer is made, and drop any `.cpu()` before it."
    evidence = f"{model.parameters['cpu']:,} of {total:,} parameters are on the CPU; the rest are on {device}."
    if len(model.parameters) == 1:
        evidence = f"{_all_on_cpu(model.parameters['cpu'])}, while other work of this run is done on {device}."
    return Finding(
        severity,
        "Some weights are on the CPU" if model.is_loose else title,
        evidence,
        f"{_make_on(device)}." if model.is_loose else advice,
    )


def _all_on_cpu(parameters: int) -> str:
    return "Its one parameter is on the CPU" if parameters == 1 else f"All {parameters:,} parameters are on the CPU"


def _make_on(device: str) -> str:
    """A weight that is moved afterwards is a copy, which gets no gradient."""
    return f'Give each weight `device="{device}"` where it is made, as in `torch.randn(..., device="{device}")`'


def _move(model: Model, device: str) -> str:
    return f'`.to("{device}")` to the {model.name}' if model.is_unnamed else f'`{model.name}.to("{device}")`'
