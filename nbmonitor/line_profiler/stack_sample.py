"""What one stack is doing: the user's innermost line, the library call under it, and whether a model runs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from enum import Enum, IntEnum
from types import CodeType, FrameType
from typing import NamedTuple

from nbmonitor.line_profiler import usercode
from nbmonitor.line_profiler.frames import Stack
from nbmonitor.line_profiler.operands import called_function, line_leading_to

ITEM_FUNCTIONS = ("__getitem__", "__getitems__", "__iter__", "__next__")
DRAWS_INDICES = "_next_index"  # of the DataLoader's iterator
# These say more than the call above them: whichever first needs an image's pixels, or Keras's list of callbacks.
TELLING = (("PIL.ImageFile", "load"), ("keras.src.callbacks.model_checkpoint", "_save_model"))
MAKES_WEIGHTS = "reset_parameters"  # which each of torch's layers calls as it is made
# What runs under these is not ours.
OUR_WRAPPERS = ("counted_call", "timed_fetch", "timed_next", "timed_predict", "with_timed_ending", "update", "tokenize")
DECORATOR = inspect.CO_NESTED | inspect.CO_VARARGS | inspect.CO_VARKEYWORDS  # the flags of a `wrapper(*args, **kwargs)`
# These compute on the CPU, even when a model's `forward` or an optimizer's `step` calls them.
CPU_LIBRARIES: tuple[str, ...] = (
    "numpy.",
    "scipy.",
    "sklearn.",
    "pandas.",
    "cv2.",
    "PIL.",
    "skimage.",
    "librosa.",
    "networkx.",
)
CPU_LIBRARIES += ("transformers.tokenization_", "tokenizers.", "nltk.", "rdkit.", "json.", "re.")
CPU_LIBRARIES += ("pickle.", "_pickle.", "joblib.", "h5py.", "torch.serialization.", "matplotlib.", "logging.", "gc.")
TRANSFORM_FUNCTIONS = ("__call__", "forward", "transform", "_transform", "apply")


class Role(Enum):
    USER = "user"
    OURS = "ours"
    UNSEEN = "unseen"  # outside any loader, on a line that could not be seen
    LIBRARY = "library"
    PLUMBING = "plumbing"  # says nothing about what is being done
    LOADER = "loader"  # everything under it is loading
    TRAINER = "trainer"  # a library's own loop: the user's line that started it says nothing
    EXCHANGE = "exchange"
    METRIC = "metric"
    STREAMING = "streaming"
    STACK_TRACE = "stack trace"
    JAX = "jax"  # the model's work between steps, and otherwise as likely its making
    FUNCTIONAL = "functional"  # the model's, unless it only works on the model's results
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
    ("/accelerate/hooks.py", ("pre_forward", "post_forward"), Role.STREAMING),
    ("/torch/nn/modules/module.py", ("_call_impl", "_wrapped_call_impl"), Role.FORWARD),
    ("/torch/nn/modules/module.py", ("zero_grad",), Role.OPTIMIZER),
    ("/torch/nn/functional.py", None, Role.FUNCTIONAL),
    ("/torch/_dynamo/eval_frame.py", ("compile_wrapper", "_fn"), Role.FORWARD),
    ("/transformers/generation/configuration_utils.py", None, Role.LIBRARY),  # which loading a model runs too
    ("/transformers/generation/", None, Role.FORWARD),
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
    ("/keras/src/backend/tensorflow/trainer.py", None, Role.TRAINER),
    ("/keras/src/backend/jax/trainer.py", ("<lambda>", "iterator_step", "_unroll_steps"), Role.FORWARD),
    ("/keras/src/backend/jax/trainer.py", None, Role.TRAINER),
    ("/jax/_src/pjit.py", ("cache_miss",), Role.JAX),
    ("/jax/_src/pmap.py", None, Role.JAX),
    ("/jax/_src/stages.py", ("__call__",), Role.JAX),
    ("/jax/_src/api.py", ("value_and_grad_f",), Role.JAX),
    ("/flax/linen/", None, Role.JAX),
    ("/flax/nnx/", None, Role.JAX),
    ("/optax/", None, Role.JAX),
)
PHASES = (Role.FORWARD, Role.BACKWARD, Role.OPTIMIZER)


class DeviceWork(IntEnum):
    NONE = 0
    OTHER = 1  # the latest step is done, but not all that was queued after it
    STEP = 2


# They are asked at the moment of a sample, and on any thread.
device_probes: list[Callable[[], DeviceWork | None]] = []


class CodePosition(NamedTuple):
    """A place in code, as plain values that can leave a worker. With no line of the user's, `file` is empty."""

    file: str
    line: int
    function: str
    call: str | None  # inside a model, only one that computes on the CPU or makes a layer
    in_item: bool  # fetching one example, as against collating a batch
    in_sampler: bool = False
    callee: str | None = None  # where there is no `call`, the library's function that the line has just called


class StackSample(NamedTuple):
    position: CodePosition
    role: Role  # LOADER, a phase of the model's work, USER for plain code, or one of the rarer roles
    callers: tuple[tuple[str, int], ...] = ()  # the file and line of each of the user's frames, innermost first
    calls: tuple[tuple[CodeType, int], ...] = ()  # for each of those, its code and its instruction's offset
    in_long_call: bool = False  # it went on running for a tick or more, with no Python in between
    here: FrameType | None = None  # where the training thread stands now, if the sample is taken on that thread
    device_work: DeviceWork | None = None
    was_blocked: bool = False
    is_outside_modules: bool = False  # its role is FORWARD only because it is in `torch.nn.functional`

    def without_line(self) -> StackSample:
        role = self.role if self.role in (Role.LOADER, Role.OURS) else Role.UNSEEN
        return StackSample(CodePosition("", 0, "", None, self.position.in_item), role, device_work=self.device_work)

    @property
    def code(self) -> CodeType | None:
        """The user's innermost."""
        return self.calls[0][0] if self.calls else None

    @property
    def instruction(self) -> int:
        return self.calls[0][1] if self.calls else 0

    @property
    def frame(self) -> FrameType | None:
        """That of the user's line, if its variables may be read."""
        frame, code = self.here, self.code
        while frame and frame.f_code is not code:
            frame = frame.f_back
        return frame


NO_SAMPLE = StackSample(CodePosition("", 0, "", None, False), Role.OURS)


@functools.lru_cache(maxsize=8192)
def _role(filename: str, function: str) -> Role:
    if usercode.is_ours(filename):
        return Role.LOADER if function == "_next_watched" else Role.OURS
    path = filename.replace("\\", "/")
    for piece, functions, role in ROLES:
        if piece in path and (functions is None or function in functions):
            return role
    return Role.USER if usercode.is_users(filename) else Role.LIBRARY


def interpret(stack: Stack) -> StackSample:
    """For a stack that has just been copied."""
    answers = [answer for probe in tuple(device_probes) if (answer := probe()) is not None]
    return _sample_of(stack)._replace(device_work=max(answers)) if answers else _sample_of(stack)


def _sample_of(stack: Stack) -> StackSample:
    user: CodeType | None = None
    under: Stack = []  # library frames inside the user's line, innermost first
    doing, in_item, line, instruction = Role.USER if stack else Role.OURS, False, 0, 0
    callers: list[tuple[str, int]] = []
    calls: list[tuple[CodeType, int]] = []
    in_sampler, in_functional, namespace = False, False, {}
    for entry in stack:
        code = entry[0]
        name = code.co_name
        role = _role(code.co_filename, name)
        if role is Role.LOADER:
            doing = role
            break
        if role is Role.OURS and (entry is stack[0] or name == "_on_signal" or not (user or name in OUR_WRAPPERS)):
            return NO_SAMPLE
        # Keras's trainer also has frames between a data set and our timer of its batches.
        if role is Role.TRAINER and not any(_role(each.co_filename, each.co_name) is Role.LOADER for each, *_ in stack):
            under = under or [entry] * (user is None)
            break
        in_item = in_item or name in ITEM_FUNCTIONS
        in_sampler = in_sampler or name == DRAWS_INDICES
        in_functional = in_functional or role is Role.FUNCTIONAL
        if role is Role.USER:
            callers.append((code.co_filename, entry[2] or line_leading_to(code, entry[1])))
            calls.append(entry[:2])
            if user is None:
                user, instruction, line, namespace = code, entry[1], callers[0][1], entry[3]
            if name == "<module>":
                break
        elif user is None and role in (Role.LIBRARY, Role.METRIC, Role.JAX):
            under.append(entry)
        if role in (Role.METRIC, Role.STREAMING) or (doing is Role.USER and _decides(role, name, user)):
            doing = Role.FORWARD if role in (Role.USER, Role.LIBRARY) else role
    if is_outside_modules := in_functional and doing is Role.USER:
        doing = Role.FORWARD
    leaves_model = doing in PHASES and user and under and _launches_nothing(under)
    call = _call_name(under, user is not None) if under and (doing not in PHASES or leaves_model) else None
    doing = Role.USER if doing is Role.METRIC else doing
    if user is None:
        return StackSample(CodePosition("", 0, "", call, in_item, in_sampler), doing)
    is_sought = not call and (doing not in PHASES or stack[0][0] is user)
    callee = called_function(user, instruction, namespace) if is_sought else None
    if doing in PHASES and not _is_on_cpu(callee):
        callee = None
    position = CodePosition(user.co_filename, line, usercode.function_name(user), call, in_item, in_sampler, callee)
    return StackSample(position, doing, tuple(callers), tuple(calls), is_outside_modules=is_outside_modules)


def _launches_nothing(under: Stack) -> bool:
    return _is_on_cpu(under[-1][3].get("__name__")) or _makes_a_layer(under)


def _makes_a_layer(under: Stack) -> bool:
    """Only if the line itself does. A library that loads a model makes layers too."""
    is_torchs = str(under[-1][3].get("__name__")).startswith("torch.nn.")
    return is_torchs and any(code.co_name == MAKES_WEIGHTS for code, *_ in under)


def _is_on_cpu(name: object) -> bool:
    return f"{name}.".startswith(CPU_LIBRARIES)


def _decides(role: Role, function: str, user: CodeType | None) -> bool:
    if role is Role.OPTIMIZER:  # Lightning and L-BFGS run the user's whole step inside the optimizer's
        return user is None or user.co_name == "step"
    return role in PHASES or role in (Role.STACK_TRACE, Role.EXCHANGE, Role.JAX) or function == "forward"


def _call_name(under: Stack, has_user_line: bool) -> str:
    """The transform or the telling function at work, or else the function that the line or the data set called."""
    calls = [(code, str(module.get("__name__", ""))) for code, _, _, module in under]
    transforms = (
        (code, module)
        for code, module in calls
        if (code.co_name in TRANSFORM_FUNCTIONS and any(word in module for word in ("transforms", "augment")))
        or (module, code.co_name) in TELLING
        or (code.co_name == MAKES_WEIGHTS and _makes_a_layer(under))
    )
    called = [call for call in reversed(calls) if has_user_line or call[0].co_name not in ITEM_FUNCTIONS] or calls[:1]
    undecorated = (call for call in called if call[0].co_flags & DECORATOR != DECORATOR)
    code, module = next(transforms, None) or next(undecorated, called[0])
    return f"{module.partition('.')[0]}.{usercode.function_name(code)}"
