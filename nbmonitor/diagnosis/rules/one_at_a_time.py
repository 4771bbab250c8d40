"""A model is run on one example after another, where they could go together."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import activities, cost_model, library_advice, throughput, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding, Speedup
from nbmonitor.recording import series

# Judgements: the least examples to judge by, the batch to advise, and what padding adds to the tokens of one.
ENOUGH_EXAMPLES, BATCH, PADDED = 5, 16, 1.3
# Judgements: a call on something other than text has room for more if it is this short, or leaves the GPU so idle.
SHORT_CALL_S, BUSY_GPU = 0.005, 0.6
SMALL_CALLS_GAIN, WORTH_BATCHING = 6.0, 1.3  # the first is assumed, not measured
DOUBT = 2.5  # a judgement: by how many times that gain may be off
KERAS_STEP_S = 0.0005  # timed: a step of a tiny model takes 0.2 to 0.55 ms, by its back end
SLOWER = 2.0  # a judgement: how many times as long as training on an example its evaluation must take
AROUND_CALLS = 1.5  # a judgement: how many times as long a small call takes with its copy and its read-out
ADVICE = {
    "generate": 'Give `generate` {size} prompts at a time: `tokenizer(prompts, return_tensors="pt", padding=True, '
    'padding_side="left")`. If the tokenizer has no padding token, set `tokenizer.pad_token = tokenizer.eos_token`.',
    "pipeline": "Give the pipeline all the inputs in one call, with a batch size: `pipe(inputs, batch_size={size})`.",
    "encode": "Give `encode` all the texts in one call: `model.encode(texts, batch_size={size})`.",
    "predict": "Give `predict` all the pairs in one call: `model.predict(pairs, batch_size={size})`.",
    **dict.fromkeys(
        ("jax", "tensorflow", "keras"), "Give the model {size} examples in each call, stacked along the first axis."
    ),
    "transformers": "Use `TrainingArguments(..., per_device_eval_batch_size={size})`.",
}
BY_HAND = "Give the model {size} examples in each call, such as with `DataLoader(..., batch_size={size})`."


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    if not analysis.runs_a_model:
        return
    if analysis.run.total.updates:
        yield from _beside_training(analysis.whole)
    else:
        yield from list(_by_keras(analysis.whole)) or _in_inference(analysis)


def _by_keras(whole: RunAnalysis) -> Iterator[Finding]:
    """A batch shares Keras's own work for a step. The rest is assumed to take half as long."""
    wait = whole.main_wait
    if wait is None or wait.loader.made_from != "arrays":
        return
    tally, each_s = wait.tally, wait.tally.in_use_s / max(1, wait.tally.batches)
    if tally.samples == tally.batches >= BATCH * tally.passes and each_s < SHORT_CALL_S:
        factor = each_s / (min(each_s, KERAS_STEP_S) / BATCH + max(0.0, each_s - KERAS_STEP_S) / 2)
        factors = (factor, max(1.0, factor / DOUBT), BATCH)
        yield wait.finding(
            "The model is called on one example at a time",
            f"It has done so {words.count(tally.batches, 'time')}, for {words.duration(each_s)} each.",
            f"Pass `batch_size={BATCH}` or more to `predict` or `evaluate`.",
            Speedup(*(cost_model.speedup(whole, tally.in_use_s * (1 - 1 / each)).expected for each in factors)),
        )


def _beside_training(whole: RunAnalysis) -> Iterator[Finding]:
    """Calls are no longer looked at by then. The training shows what an example costs, and what batch fits."""
    training = whole.main_wait
    if training is None or not training.tally.trained_on or (size := training.loader.batch_size or 0) < 2:
        return
    trained_s, example_bytes = training.use_s / size, (training.loader.batch_bytes or 0) / size
    for wait in whole.waits:
        loader, tally = wait.loader, wait.tally
        is_single = tally.only_evaluates and loader.batch_size == 1 and tally.batches >= size
        # Larger examples, such as whole images after training on patches, go one by one for a reason.
        if not (is_single and 0 < (loader.batch_bytes or 0) <= example_bytes and wait.use_s >= SLOWER * trained_s):
            continue
        # The rest of the loop may do its work once for each call, or for each example.
        parts_s = (AROUND_CALLS * tally.forward_s, tally.forward_s / 2)
        saved_s = [min(each * (1 - 1 / size), tally.step_s - tally.batches * trained_s) for each in parts_s]
        gain = Speedup(*(cost_model.speedup(whole, each).expected for each in (*saved_s, tally.in_use_s)))
        call = library_advice.loader_call(loader, {"batch_size": size}, evaluates=True)
        if cost_model.is_worth_a_change(gain):
            yield wait.finding(
                f"{loader.label} gives the model one example at a time",
                f"It has done so {words.count(tally.batches, 'time')}, for {words.duration(wait.use_s)} each. In the "
                f"batches of {training.loader.label}, an example takes only {words.duration(trained_s)} to train on.",
                f"If its examples have the same shape, use {call}."
                + " Then check that your loop takes all the results of each batch." * (not loader.trainer),
                gain,
                cause=activities.EVALUATION_CAUSE,
            )


def _in_inference(analysis: RunAnalysis) -> Iterator[Finding]:
    run, calls, work = analysis.run, analysis.run.total.calls, analysis.run.work
    if calls.single < max(ENOUGH_EXAMPLES, 0.9 * calls.begun):
        return
    if not run.inputs_independent or _fills_memory(analysis):
        return
    size = min(BATCH, calls.single)
    if calls.positions:
        each = calls.positions / calls.calls
        factor = size * cost_model.call_cost(analysis, each) / cost_model.call_cost(analysis, size * each * PADDED)
    else:
        is_short = analysis.device == "CPU" and run.total.active_s / calls.calls < SHORT_CALL_S
        factor = SMALL_CALLS_GAIN if is_short else 1.0
    if (busy := analysis.gpu_busy_share) is not None and busy < BUSY_GPU:
        factor /= max(busy, 1 / size)  # the host launches the kernels once for the whole batch
    gain = cost_model.gain_of_fewer_calls(analysis, max(1.0, factor), 2.0 if calls.positions else DOUBT, most=size)
    if gain.expected >= WORTH_BATCHING:
        verb = "generates for" if throughput.generates(run) else "is called on"
        advice = ADVICE.get(library_advice.library_of_work(run), BY_HAND)
        yield Finding(
            "warning",
            f"The model {verb} one example at a time",
            f"It has done so {words.count(calls.single, 'time')}, for "
            f"{words.duration(run.total.active_s / calls.begun)} "
            f"each{words.at_line(work.call.source if work.call else '')}",
            advice.format(size=size),
            location=work.call.location if work.call else None,
            speedup=gain,
        )


def _fills_memory(analysis: RunAnalysis) -> bool:
    used = ((gpu, analysis.tally.mean(series.of_gpu(gpu.slot, series.GPU_MEMORY))) for gpu in analysis.gpus_in_use)
    return any(size and gpu.memory_bytes and size >= cost_model.FULL_MEMORY * gpu.memory_bytes for gpu, size in used)
