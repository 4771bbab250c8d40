"""Which trainer library reads a loader, and what that library calls it."""

from __future__ import annotations

import traceback
from types import FrameType
from typing import NamedTuple

from nbmonitor.recording.records import KERAS_PREDICTS_ON


class Origin(NamedTuple):
    trainer: str | None = None
    role: str | None = None  # the loader's name, where the user has given it none


# The innermost frame that matches counts: a piece of its module's name, and its function (None for all).
ORIGINS: tuple[tuple[str, str | None, Origin], ...] = (
    ("transformers.trainer", "evaluation_loop", Origin("transformers", "eval_dataloader")),
    ("transformers.trainer", None, Origin("transformers", "train_dataloader")),
    ("transformers.pipelines", None, Origin("pipeline", "the pipeline's loader")),
    (".loops.evaluation_loop", None, Origin("lightning", "val_dataloader")),
    (".loops.prediction_loop", None, Origin("lightning", "predict_dataloader")),
    (".loops.fit_loop", None, Origin("lightning", "train_dataloader")),
    ("fastai.learner", "_do_epoch_validate", Origin("fastai", "dls.valid")),
    ("fastai.learner", "_do_epoch_train", Origin("fastai", "dls.train")),
    ("keras.src.backend.", "evaluate", Origin("keras", "the validation data")),
    ("keras.src.backend.", "predict", Origin("keras", KERAS_PREDICTS_ON)),
    ("keras.src.backend.", "fit", Origin("keras", "the training data")),
)


def origin_of(frame: FrameType) -> Origin:
    found = Origin()
    for caller, _ in traceback.walk_stack(frame):
        module, function = str(caller.f_globals.get("__name__")), caller.f_code.co_name
        if module == "accelerate.data_loader":  # which a trainer further out may be using
            found = Origin("accelerate")
        for piece, wanted, origin in ORIGINS:
            if piece in module and wanted in (None, function):
                return origin
    return found
