"""What a data set does for an item after its last call. A signal that arrives there is handled in torch's loop."""

from __future__ import annotations

import functools
from types import CodeType, FrameType, FunctionType, GeneratorType
from typing import Any

from nbmonitor.line_profiler import usercode
from nbmonitor.line_profiler.attributes import attributes_of, method_of
from nbmonitor.line_profiler.containers import UNPACKING
from nbmonitor.line_profiler.names import variables
from nbmonitor.line_profiler.operands import JUMPS, called_helper, instructions_of
from nbmonitor.line_profiler.operators import ANY_OPERATOR, earlier_operator, ending_of
from nbmonitor.line_profiler.stack_sample import CodePosition, StackSample

LOOPS_OVER_ITEMS = ("/torch/utils/data/_utils/fetch.py", "/torch/utils/data/dataset.py")


def position_before(frame: FrameType, earlier: StackSample) -> CodePosition | None:
    """None unless an item of the user's has just ended, and its line can be told. `earlier` fell inside an item."""
    if not frame.f_code.co_filename.endswith(LOOPS_OVER_ITEMS):
        return None
    fetcher = attributes_of(variables(frame).get("self"))
    if type(stream := fetcher.get("dataset_iter")) is GeneratorType:
        paused = stream.gi_frame if usercode.is_users(stream.gi_code.co_filename) else None
        return _at(stream.gi_code, line) if paused and (line := earlier_operator(paused)) else None
    method = method_of(dataset := fetcher.get("dataset"), "__getitem__")
    if not (method and usercode.is_users(method.__code__.co_filename) and frame.f_lasti in _jumps(frame.f_code)):
        return None
    lines = searches_at_end(method, dataset)
    if lines == set():  # so it was freeing what its lines had made. That time goes away with them, so they share it.
        return earlier.position if any(code is method.__code__ for code, _ in earlier.calls) else None
    return _at(method.__code__, min(lines)) if lines and len(lines) == 1 else None


def _at(code: CodeType, line: int) -> CodePosition:
    return CodePosition(code.co_filename, line, usercode.function_name(code), None, in_item=True)


@functools.cache
def _jumps(loop: CodeType) -> set[int]:
    return {each.offset for _, each in instructions_of(loop, loop.co_filename) if each.opcode in JUMPS}


def searches_at_end(function: FunctionType, owner: Any, is_helper: bool = False) -> set[int] | None:
    """Their lines. With none, this is None if other operators end the function, since their cost cannot be told."""
    code, lines = function.__code__, set()
    ending = ending_of(code)
    has_others = ending is None
    for line, each in ending or ():
        helper = called_helper(code, each.offset, function.__globals__, owner) if "CALL" in each.opname else None
        within = (None if is_helper else searches_at_end(helper, owner, is_helper=True)) if helper else set()
        if each.opname == "CONTAINS_OP" or within:
            lines.add(line)
        has_others = has_others or within is None or each.opname.startswith((*ANY_OPERATOR, *UNPACKING))
    return lines if lines or not has_others else None
