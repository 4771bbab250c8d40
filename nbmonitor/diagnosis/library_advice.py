"""Advice in the words of the library that the user trains with."""

from __future__ import annotations

from nbmonitor.recording.records import Loader, Run

# The call that takes a DataLoader's arguments, the prefix that it puts before them, and those that it accepts.
LOADER_CALLS: dict[str | None, tuple[str, str, tuple[str, ...]]] = {
    "transformers": (
        "TrainingArguments",
        "dataloader_",
        ("num_workers", "persistent_workers", "prefetch_factor", "pin_memory", "batch_size"),
    ),
    "pipeline": ("pipe", "", ("num_workers", "batch_size")),
    "fastai": ("dataloaders", "", ("num_workers", "pin_memory", "batch_size")),
}
BATCH_SIZE = {"transformers": "per_device_train_batch_size", "fastai": "bs"}
EVALUATION_BATCH_SIZE = {"transformers": "per_device_eval_batch_size", "fastai": "val_bs"}
JAX_TO = (
    "Remove any `JAX_PLATFORMS=cpu` or `jax.default_device`. If `jax.devices()` then lists no {device}, run "
    '`pip install -U "jax[{extra}]"`. Restart Python.'
)
# In these, {kind} stands for the kind of GPU, as the user's code names it.
TO_THE_GPU = {
    "transformers": "Leave `use_cpu=True` out of `TrainingArguments`: the trainer moves the model and the batches.",
    "pipeline": 'Make it with `pipeline(..., device="{kind}")`: it moves the model and the inputs.',
    "generate": 'Add `model.to("{kind}")` after loading it, and `inputs = inputs.to("{kind}")` after the tokenizer.',
    "encode": 'Load it with `SentenceTransformer(..., device="{kind}")`, and give `encode` no other device.',
    "predict": 'Load it with `CrossEncoder(..., device="{kind}")`, and give `predict` no other device.',
    "lightning": 'Use `Trainer(accelerator="gpu")`: it moves the model and the batches.',
    "fastai": "Call `learn.dls.{kind}()` before fitting: the learner moves the model to where the batches are.",
    "accelerate": "Leave `cpu=True` out of `Accelerator()`, and pass the model through `accelerator.prepare`.",
    "keras": "Keras uses the GPU by itself if `torch.{kind}.is_available()`: check that before you build the model.",
    "tensorflow": 'TensorFlow uses the GPU by itself if `tf.config.list_physical_devices("GPU")` lists it. Remove any '
    '`tf.device("CPU")` around the model, and look for CUDA errors at its import.',
    "jax": JAX_TO.format(device="GPU", extra="cuda12") + " On an AMD card, install JAX's plug-in for ROCm instead.",
}
TO_THE_TPU = {
    "jax": JAX_TO.format(device="TPU", extra="tpu"),
    "tensorflow": 'With Keras, restart Python and set `os.environ["KERAS_BACKEND"] = "jax"` before you import it. '
    "TensorFlow itself needs a build for TPUs, and `tf.distribute.TPUStrategy`.",
    "torch": "Move the model and each batch to `torch_xla.device()`, and call `torch_xla.sync()` after each step.",
}
MIXED_PRECISION = {
    "transformers": "Use `TrainingArguments(..., fp16=True)`.",
    **dict.fromkeys(("generate", "encode", "predict"), "Call `model.half()`, and check that the results hold."),
    "pipeline": "Call `pipe.model.half()`, and check that the results hold.",
    "lightning": 'Use `Trainer(precision="16-mixed")`.',
    "fastai": "Use `learn.to_fp16()`.",
    "accelerate": 'Use `Accelerator(mixed_precision="fp16")`.',
    "keras": 'Call `keras.mixed_precision.set_global_policy("mixed_float16")` before you build the model.',
}
SHARDING = "splitting each batch over them, with `jax.sharding` or `keras.distribution.DataParallel`"
EVERY_CHIP = {"jax": SHARDING, "torch": "one process for each chip, with `torch_xla.launch`"}
SECOND_GPU = {
    "lightning": "`Trainer(devices=2)`",
    "accelerate": "`notebook_launcher(train, num_processes=2)`",
    "tensorflow": "building the model under `tf.distribute.MirroredStrategy().scope()`",
    "jax": SHARDING,
}
FEWER_LAUNCHES = {
    "tensorflow": "`model.compile(..., steps_per_execution=32)`",
    "jax": "several steps in each call, with `jax.lax.scan` or Keras's `steps_per_execution`",
}
WHAT_FIX_DOES = ", which tries cures on it and checks that the batches stay the same."
SEED_EACH_WORKER = "Give each worker its own seed, with a `worker_init_fn` that seeds it from `get_worker_info().seed`."
DEEP_QUEUE = 8  # a judgement: a `prefetch_factor` that rides out one slow batch, four times torch's default
SPLIT_BY_HAND = "First split the data set by `get_worker_info()`, or each worker repeats it."
SHARDS = {
    "datasets": " Each worker needs a shard of its own: see `to_iterable_dataset(num_shards=...)`.",
    "webdataset": " Each worker needs a `.tar` shard of its own.",
    "fastai": "",
}
WHERE_TO_CLICK = {
    "Kaggle": "Choose Settings > Accelerator > GPU T4 x2, which restarts the notebook.",
    "Colab": "Choose Runtime > Change runtime type > T4 GPU, which restarts the notebook.",
}
# Each library's own word for the GPU, which is not the framework's.
BOOSTING_ON_GPU = {
    "XGBoost": 'Pass `device="cuda"` (before XGBoost 2, `tree_method="gpu_hist"`).',
    "LightGBM": 'Pass `device="gpu"`, or `device="cuda"` if LightGBM was built for it.',
    "CatBoost": 'Pass `task_type="GPU"`.',
}


def can_set(loader: Loader, setting: str) -> bool:
    return loader.kind == "DataLoader" and (
        loader.trainer not in LOADER_CALLS or setting in LOADER_CALLS[loader.trainer][2]
    )


def loader_call(loader: Loader, settings: dict[str, object], evaluates: bool = False) -> str:
    call, prefix, _ = LOADER_CALLS.get(loader.trainer, ("DataLoader", "", ()))
    batch_size = (EVALUATION_BATCH_SIZE if evaluates else BATCH_SIZE).get(loader.trainer or "", "batch_size")
    names = {name: prefix + name for name in settings} | {"batch_size": batch_size}
    return f"`{call}(..., {', '.join(f'{names[name]}={value!r}' for name, value in settings.items())})`"


def offer_to_fix(loader: Loader) -> str:
    if loader.kind != "DataLoader" or loader.trainer in LOADER_CALLS:  # which makes its DataLoader by itself
        return ""
    if loader.variable and loader.arguments is None:
        return ""
    command = f"Run `%nbmonitor fix {loader.variable}`" if loader.variable else "Pass the DataLoader to `nbmonitor.fix`"
    return command + WHAT_FIX_DOES


def splitting(loader: Loader) -> str:
    """What an iterable data set needs before it gets workers."""
    return SHARDS.get(loader.split_by or "", f" {SPLIT_BY_HAND}") if loader.iterable else ""


def library_of_work(run: Run) -> str:
    """The library whose settings decide how the model is called."""
    return run.library if run.total.updates else run.work.through or run.library
