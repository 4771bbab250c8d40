"""What one stack is doing: the user's innermost line, the library call under it, and whether a model runs."""

from __future__ import annotations

import functools
from enum import Enum
from types import FrameType
from typing import NamedTuple

from nbmonitor.stacks import usercode

ITEM_FUNCTIONS = ("__getitem__", "__getitems__", "__iter__", "__next__")
OUR_WRAPPERS = ("timed_fetch", "__next__", "update")  # what runs under these is not ours
TRANSFORM_FUNCTIONS = ("__call__", "forward", "transform", "_transform", "apply")


class Role(Enum):
    USER = "user"
    OURS = "ours"
    LIBRARY = "library"
    PLUMBING = "plumbing"  # says nothing about what is being done
    LOADER = "loader"  # everything under it is loading
    TRAINER = "trainer"  # a library's own loop: the user's line that started it says nothing
    EXCHANGE = "exchange"
    METRIC = "metric"
    STACK_TRACE = "stack trace"
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"


# The first match counts: a piece of the file's path, the functions in it (None for all), and their role.
ROLES: tuple[tuple[str, tuple[str, ...] | None, Role], ...] = (
    ("/torch/utils/data/dataloader.py", ("__next__",), Role.LOADER),
    ("/torch/utils/data/_utils/worker.py", ("_worker_loop",), Role.LOADER),
    ("/torchdata/stateful_dataloader/worker.py", ("_worker_loop",), Role.LOADER),
    ("/torchdata/stateful_dataloader/", None, Role.PLUMBING),
    ("/torch/utils/data/_utils/fetch.py", None, Role.PLUMBING),
    ("/torch/utils/data/dataloader.py", None, Role.PLUMBING),
    ("/torch/utils/_contextlib.py", None, Role.PLUMBING),
    ("/torch/autograd/grad_mode.py", None, Role.PLUMBING),
    ("/torch/autograd/profiler.py", None, Role.PLUMBING),
    ("/torch/_ops.py", None, Role.PLUMBING),
    ("/traceback.py", ("format_stack",), Role.STACK_TRACE),
    ("/torchmetrics/", None, Role.METRIC),
    ("/torch/nn/modules/module.py", ("_call_impl", "_wrapped_call_impl"), Role.FORWARD),
    ("/torch/nn/modules/module.py", ("zero_grad",), Role.OPTIMIZER),
    ("/torch/nn/functional.py", None, Role.FORWARD),
    ("/torch/_dynamo/eval_frame.py", ("compile_wrapper", "_fn"), Role.FORWARD),
    ("/torch/amp/autocast_mode.py", None, Role.FORWARD),
    ("/torch/_tensor.py", ("backward",), Role.BACKWARD),
    ("/torch/autograd/", None, Role.BACKWARD),
    ("/torch/optim/", None, Role.OPTIMIZER),
    ("/torch/amp/", None, Role.OPTIMIZER),
    ("/torch/nn/utils/clip_grad.py", None, Role.OPTIMIZER),
    ("/torch/_compile.py", None, Role.OPTIMIZER),
    ("/fastai/optimizer.py", None, Role.OPTIMIZER),
    ("/keras/src/optimizers/", None, Role.OPTIMIZER),
    ("/keras/src/losses/", None, Role.FORWARD),
    ("/torch/distributed/distributed_c10d.py", None, Role.EXCHANGE),
    ("/torch/nn/parallel/distributed.py", ("_pre_forward",), Role.EXCHANGE),
    ("/transformers/trainer.py", None, Role.TRAINER),
    ("lightning/pytorch/loops/", None, Role.TRAINER),
    ("/pytorch_lightning/loops/", None, Role.TRAINER),
    ("/fastai/learner.py", None, Role.TRAINER),
    ("/keras/src/backend/torch/trainer.py", None, Role.TRAINER),
)
PHASES = (Role.FORWARD, Role.BACKWARD, Role.OPTIMIZER)


class Spot(NamedTuple):
    """A place in code, as plain values that can leave a worker. With no line of the user's, `file` is empty."""

    file: str
    line: int
    function: str
    call: str | None
    in_item: bool  # fetching one example, as against collating a batch


class Look(NamedTuple):
    spot: Spot
    role: Role  # LOADER, a phase of the model's work, STACK_TRACE, EXCHANGE, OURS, or USER for all else
    frame: FrameType | None  # the user's innermost


@functools.lru_cache(maxsize=8192)
def _role(filename: str, function: str) -> Role:
    if usercode.is_ours(filename):
        return Role.LOADER if function == "_next_watched" else Role.OURS
    path = filename.replace("\\", "/")
    for piece, functions, role in ROLES:
        if piece in path and (functions is None or function in functions):
            return role
    return Role.USER if usercode.is_users(filename) else Role.LIBRARY


def look_at(innermost: FrameType) -> Look:
    user: FrameType | None = None
    under: list[FrameType] = []  # library frames inside the user's line, innermost first
    doing, in_item = Role.USER, False
    frame: FrameType | None = innermost
    while frame:
        name = frame.f_code.co_name
        role = _role(frame.f_code.co_filename, name)
        if role is Role.LOADER:
            doing = role
            break
        if role is Role.OURS and (frame is innermost or name == "_on_signal" or not (user or name in OUR_WRAPPERS)):
            return Look(Spot("", 0, "", None, False), role, None)
        if role is Role.TRAINER:
            under = under or [frame] * (user is None)
            break
        in_item = in_item or name in ITEM_FUNCTIONS
        if role is Role.USER:
            user = user or frame
            if name == "<module>":
                break
        elif user is None and role in (Role.LIBRARY, Role.METRIC):
            under.append(frame)
        if role is Role.METRIC or (doing is Role.USER and _decides(role, name, user)):
            doing = Role.FORWARD if role in (Role.USER, Role.LIBRARY) else role
        frame = frame.f_back
    call = _call_name(under, user is not None) if under and doing not in PHASES else None
    doing = Role.USER if doing is Role.METRIC else doing
    if user is None:
        return Look(Spot("", 0, "", call, in_item), doing, None)
    code = user.f_code
    line = user.f_lineno or code.co_firstlineno
    return Look(Spot(code.co_filename, line, usercode.function_name(code), call, in_item), doing, user)


def _decides(role: Role, function: str, user: FrameType | None) -> bool:
    if role is Role.OPTIMIZER:  # Lightning and L-BFGS run the user's whole step inside the optimizer's
        return user is None or user.f_code.co_name == "step"
    return role in PHASES or role in (Role.STACK_TRACE, Role.EXCHANGE) or function == "forward"


def _call_name(under: list[FrameType], has_user_line: bool) -> str:
    """The transform at work, if there is one. Otherwise the function that the line or the data set called."""

    def module_of(frame: FrameType) -> str:
        return str(frame.f_globals.get("__name__", ""))

    transforms = (
        frame
        for frame in under
        if frame.f_code.co_name in TRANSFORM_FUNCTIONS
        and any(word in module_of(frame) for word in ("transforms", "augment"))
    )
    called = (frame for frame in reversed(under) if has_user_line or frame.f_code.co_name not in ITEM_FUNCTIONS)
    frame = next(transforms, None) or next(called, under[0])
    return f"{module_of(frame).partition('.')[0]}.{usercode.function_name(frame.f_code)}"
