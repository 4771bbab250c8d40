"""More workers would load batches side by side."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import library_advice, snippets, words
from nbmonitor.diagnosis.cost_model import SlowLoader, is_worth_a_change
from nbmonitor.diagnosis.line_advice import FOR_GENERATORS, GENERATOR_WORKERS
from nbmonitor.diagnosis.results import Finding


def check_loader(slow: SlowLoader) -> Iterator[Finding]:
    # On TensorFlow, a `PyDataset` is a stage of a pipeline, and the finding about that stage gives this advice.
    is_pydataset = slow.loader.made_from == "PyDataset" and not slow.is_tf_data
    yield from _for_pydataset(slow) if is_pydataset else _for_torch(slow)


def _for_pydataset(slow: SlowLoader) -> Iterator[Finding]:
    gain = slow.gain_without([(slow, slow.saved_by_threads(GENERATOR_WORKERS))], doubt=0.4)
    if not slow.loader.workers and is_worth_a_change(gain):
        yield slow.finding(
            f"Give {slow.loader.label} {GENERATOR_WORKERS} workers; it has none",
            f"A batch takes {words.duration(slow.load_s)} to load and {words.duration(slow.use_s)} to use. "
            f"{slow.analysis.cores_sentence}.",
            FOR_GENERATORS["PyDataset"],
            gain,
            settings={"workers": GENERATOR_WORKERS},
        )


def _for_torch(slow: SlowLoader) -> Iterator[Finding]:
    loader, now, (count, gain) = slow.loader, slow.now, slow.best_workers
    if not is_worth_a_change(gain) or slow.has_full_queue:
        return
    settings: dict[str, object] = {"num_workers": count}
    fix = f"Use {library_advice.loader_call(loader, settings)}.{library_advice.splitting(loader)}"
    snippet = None if loader.iterable else snippets.with_settings(loader, settings)
    if loader.generator and not loader.iterable:
        fix += f" Workers would all draw the same numbers from `{loader.generator}`. {library_advice.SEED_EACH_WORKER}"
        snippet = snippets.with_cure(loader, settings)
    beyond = f"Loading mostly waits, so more workers than the {words.cores(now.cores)} help."
    yield slow.finding(
        f"Give {loader.label} {words.count(count, 'worker')}; it has {loader.num_workers or 'none'}",
        f"A batch takes {words.duration(slow.load_s)} to load and {words.duration(slow.use_s)} to use. "
        + (beyond if count > now.cores else f"{slow.analysis.cores_sentence}."),
        fix + " The code below does that for you." * bool(loader.generator and snippet),
        gain,
        settings=settings,
        snippet=snippet,
    )
