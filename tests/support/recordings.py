"""Recordings built by hand, for what this machine cannot show."""

from dataclasses import replace

from nbmonitor.diagnosis.summary import summarize
from nbmonitor.recording import series
from nbmonitor.recording.records import Gpu, Loader, Machine, Model, Recording, Run
from nbmonitor.recording.tally import LoaderTally, Mean, Tally, Wait

GIB = 2**30
T4S = (Gpu(0, 0, "Tesla T4", 15 * GIB), Gpu(1, 1, "Tesla T4", 15 * GIB))


def machine(gpus=1, **facts):
    known = {"cores": 4, "ram_bytes": 30 * GIB, "shm_bytes": 14 * GIB, "torch_has_cuda": True}
    reason = None if gpus else "no NVIDIA driver is installed"
    return Machine(**{**known, "gpus": T4S[:gpus], "no_gpu_reason": reason, **facts})


def run(seconds=100.0, steps=1000, wait_s=0.0, idle_s=None, util=None, device="cuda:0", readings=(), **more):
    """`idle_s` is the GPU's part of the host's `wait_s`. `util` is one figure, or one for each GPU."""
    loader = more.pop("loader", Loader("train_loader", "Images", batch_size=32))
    wait = Wait(wait_s, wait_s, idle_s) if idle_s is not None else Wait(wait_s)
    counts = LoaderTally(batches=steps, samples=32 * steps, wait=wait, **{"passes": 1} | more.pop("counts", {}))
    utils = () if util is None else util if isinstance(util, tuple) else (util,)
    readings = {series.of_gpu(slot, series.GPU_UTIL): value for slot, value in enumerate(utils)} | dict(readings)
    total = Tally(
        elapsed_s=seconds,
        updates=steps,
        loaders={loader.name: counts} if loader else {},
        readings={name: Mean(value * seconds, seconds) for name, value in readings.items()},
        **{"model_s": seconds - wait_s} | more.pop("tally", {}),
    )
    fields = {
        "id": 1,
        "name": "cell 7",
        "start_s": 0.0,
        "loaders": {loader.name: loader} if loader else {},
        "models": (Model("model", {device: 1000}),),
        "timed_gpu": None if idle_s is None else 0,
    }
    return Run(total=total, **fields | more)


def inferring(training, passes=1):
    """The same run, with no update."""
    loaders = {name: replace(each, passes=passes) for name, each in training.total.loaders.items()}
    return replace(training, total=replace(training.total, updates=0, forwards=training.steps, loaders=loaders))


def recording(*runs, on=None, **more):
    return Recording(0.0, on or machine(), runs, **more)


def judged(*runs, on=None, **more):
    """The last run's summary, as JSON."""
    return summarize(recording(*runs, on=on, **more)).to_dict()["runs"][-1]
