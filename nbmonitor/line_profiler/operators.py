"""Python handles a signal only at calls and loops. This finds the operator on an earlier line in which it arrived."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Sequence
from itertools import takewhile
from types import CodeType, FrameType

from nbmonitor.line_profiler.attributes import attributes_of, is_array_of
from nbmonitor.line_profiler.containers import UNPACKING, is_long_list, walks_a_container
from nbmonitor.line_profiler.names import variables
from nbmonitor.line_profiler.operands import (
    JUMPS,
    called_function,
    called_helper,
    called_name,
    instructions_of,
    name_of_callee,
    operands,
    whole_call_at,
)

ANY_OPERATOR = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "CONTAINS_OP", "STORE_SUBSCR")
INSTANT_CALLS = ("time.time", "time.perf_counter", "time.monotonic", "len", "range", "isinstance")
INLINED_CALLS = ("len", "isinstance", "type", "append")  # from Python 3.11 on, no signal is handled after these
WRAPPER = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS  # the flags of a function of `*args, **kwargs`
ARRAY_LIBRARIES = ("numpy", "torch")

Instructions = Sequence[tuple[int, dis.Instruction]]  # each with its line


def earlier_operator(frame: FrameType) -> int | None:
    """The line of one since the last call that walks a large container, or works on arrays before an instant call."""
    code = frame.f_code
    before = [entry for entry in instructions_of(code, code.co_filename) if entry[1].offset < frame.f_lasti]
    called = called_function(code, frame.f_lasti, frame.f_globals) or called_name(code, frame.f_lasti)
    is_instant = called in INSTANT_CALLS
    for line, instruction in reversed(before):
        if is_instant and instruction.opname.startswith(ANY_OPERATOR) and _names_an_array(frame, line):
            return None if line == frame.f_lineno else int(line)
        # Other paths lead here too, or the call on this very line was not the first since the operator.
        is_instant = is_instant and not (instruction.is_jump_target or instruction.opname.startswith("CALL"))
        if line == frame.f_lineno:
            continue
        if _handles_signals(code, instruction):
            return int(line) if _calls_a_search(frame, line, instruction) else None
        if walks_a_container(frame, line, instruction):
            return int(line)
    return None


def earlier_call(frame: FrameType, begun: CodeType) -> int | None:
    """The line of the call before, if nothing else lies between it and that of a function which has only just begun.

    The time then went into the end of that call, or into freeing its result or the value that it replaced.
    """
    code = frame.f_code
    # Or else a function written in C has called it, and may well have taken the time itself.
    if begun.co_name != name_of_callee(code, frame.f_lasti) and begun.co_flags & WRAPPER != WRAPPER:
        return None
    own = whole_call_at(code, frame.f_lasti)[-1]
    for line, each in reversed(instructions_of(code, code.co_filename)):
        if each.offset < own.offset and each.opname != "PRECALL":
            if _handles_signals(code, each):
                return None if line == frame.f_lineno else int(line)
            if each.is_jump_target or each.opname.startswith((*ANY_OPERATOR, *UNPACKING)):
                break
    return None


def offset_on(code: CodeType, line: int) -> int:
    """Of that line's last call, or else of its end."""
    on_line = (each for at, each in instructions_of(code, code.co_filename) if at == line)
    return max((each.opname.startswith("CALL"), each.offset) for each in on_line)[1]


def ending_of(code: CodeType) -> Instructions | None:
    """From the call before each `return` on. None where a branch can skip that call."""
    instructions = instructions_of(code, code.co_filename)
    ending: dict[int, tuple[int, dis.Instruction]] = {}
    for end in (at for at, (_, each) in enumerate(instructions) if each.opname.startswith("RETURN")):
        count = len(list(takewhile(lambda entry: not _handles_signals(code, entry[1]), instructions[end::-1])))
        ending |= {entry[1].offset: entry for entry in instructions[max(0, end - count) : end + 1]}
    jumps = (each for _, each in instructions if each.opcode in JUMPS)
    return None if any(each.argval in ending and each.offset not in ending for each in jumps) else [*ending.values()]


def _handles_signals(code: CodeType, instruction: dis.Instruction) -> bool:
    return instruction.opname.startswith("CALL") and name_of_callee(code, instruction.offset) not in INLINED_CALLS


def _names_an_array(frame: FrameType, line: int) -> bool:
    values = operands(frame, line).reads.values()
    return any(is_array_of(value, *ARRAY_LIBRARIES) for value in values)


def _calls_a_search(frame: FrameType, line: int, call: dis.Instruction) -> bool:
    """No signal is handled as a function of Python's returns, so a search at its end is this line's."""
    owner = variables(frame).get("self")
    helper = called_helper(frame.f_code, call.offset, frame.f_globals, owner)
    ending = [each for _, each in (helper and ending_of(helper.__code__)) or ()]
    if not helper or all(each.opname != "CONTAINS_OP" for each in ending):
        return False
    scope = helper.__globals__ | attributes_of(owner)
    named = [scope.get(each.argval) for each in ending if each.opcode in dis.hasname]
    return any(map(is_long_list, (*named, *operands(frame, line).reads.values())))
