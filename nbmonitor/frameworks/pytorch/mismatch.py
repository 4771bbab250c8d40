"""Reads an error about devices: which side was where, and at which of the user's lines."""

from __future__ import annotations

import re
import traceback
from types import FrameType
from typing import Any

from torch import Tensor
from torch.nn import Module

from nbmonitor.frameworks import usercode
from nbmonitor.frameworks.names import variables
from nbmonitor.frameworks.pytorch.placement import count_by_device
from nbmonitor.recording.records import Mismatch, Side

PART = "device error reading"
ABOUT_DEVICES = re.compile(
    r"on the same device|not at the same device|not on the expected device|different from other tensors on"
    r"|must have its parameters and buffers on device|Tensor for argument .* is on CPU"
)
TYPES = re.compile(r"Input type \(([^)]*)\) and (?:weight|bias) type \(([^)]*)\)")
DEVICE = re.compile(r"\b(?:cpu|meta|(?:cuda|mps|xpu|xla)(?::\d+)?)\b")
MAX_SIDES = 6


def explain(error: BaseException, scope: str) -> Mismatch | None:
    if not isinstance(error, RuntimeError):
        return None
    message = str(error)
    told = _sides_in_message(message)
    if not told and not ABOUT_DEVICES.search(message):
        return None
    stack = list(traceback.walk_tb(error.__traceback__))
    users = [(frame, line) for frame, line in stack if usercode.is_users(frame.f_code.co_filename)]
    location, source, sides = None, "", []
    if users:
        frame, line = users[-1]
        code = frame.f_code
        location, source = usercode.locate(code.co_filename, line, usercode.function_name(code))
        sides = _sides_on_line(frame, source)
    devices = dict.fromkeys(DEVICE.findall(message))
    candidates = (sides, _sides_of_layer([frame for frame, _ in stack]), told)
    fallback = [Side("another" if n else "one tensor", device) for n, device in enumerate(devices)]
    chosen = next((found for found in candidates if len({side.device for side in found}) > 1), fallback)
    return Mismatch(scope, 0.0, tuple(chosen[:MAX_SIDES]), location, source)


def _sides_in_message(message: str) -> list[Side]:
    """Convolutions tell of types. The same words also stand for a mere difference of precision."""
    match = TYPES.search(message)
    if not match:
        return []
    inputs, weights = ("cuda" if "cuda" in kind.lower() else "cpu" for kind in match.groups())
    return [] if inputs == weights else [Side("the input", inputs), Side("the model", weights, True)]


def _side(name: str, value: Any) -> Side | None:
    if issubclass(type(value), Tensor) and value.ndim:  # a scalar on the CPU mixes with any device
        return Side(name, str(value.device))
    if issubclass(type(value), Module) and len(devices := count_by_device(value.parameters())) == 1:
        return Side(name, next(iter(devices)), True)
    return None


def _sides_on_line(frame: FrameType, source: str) -> list[Side]:
    scope = frame.f_globals | variables(frame)
    expression = re.sub(r"^[\w\s,]+=(?!=)", "", source)  # what is assigned to holds an older value
    sides = []
    for path in dict.fromkeys(re.findall(r"(?<![\w.])[A-Za-z_][\w.]*", expression)):
        name, *attributes = path.split(".")
        value: Any = scope.get(name)
        for attribute in attributes:
            if not issubclass(type(value), Module):
                break
            own = {**vars(value), **value._modules, **value._parameters, **value._buffers}
            if attribute not in own:
                break
            name, value = f"{name}.{attribute}", own[attribute]
        sides.append(_side(name, value))
    return [side for side in sides if side]


def _sides_of_layer(frames: list[FrameType]) -> list[Side]:
    call = next((frame for frame in reversed(frames) if frame.f_code.co_name == "_call_impl"), None)
    if call is None:
        return []
    scope = variables(call)
    layer, inputs = scope.get("self"), scope.get("args", ())
    names = ["the input"] if len(inputs) == 1 else [f"input {n + 1}" for n in range(len(inputs))]
    sides = [*map(_side, names, inputs), _side(f"the {type(layer).__name__} layer", layer)]
    return [side for side in sides if side]
