"""GPU memory keeps growing, and will run out."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import line_advice, trend, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording import series

IN_TORCH = "Look for losses or outputs kept with their graphs: keep `loss.item()` or `output.detach().cpu()`."
IN_JAX = "Look for results that are kept on the device: keep `jax.device_get(result)` instead."


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    for gpu in analysis.gpus_in_use:
        name = series.of_gpu(gpu.slot, series.GPU_MEMORY)
        used = trend.last(analysis.points, name)
        if used and gpu.memory_bytes and (growth := trend.growth(analysis.points, name, gpu.memory_bytes - used)):
            found = Finding(
                *growth.forecast(f"the memory of {gpu.device}", analysis.run),
                f"It grows by {growth.rate}; {words.size(used)} of {words.size(gpu.memory_bytes)} is in use.",
                IN_JAX if analysis.run.framework == "jax" else IN_TORCH,
                cause=f"memory of {gpu.device}",
            )
            yield line_advice.with_kept_graphs(found, analysis.run)
