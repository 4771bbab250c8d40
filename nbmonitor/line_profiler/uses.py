"""What one line makes of a variable, read from its instructions."""

from __future__ import annotations

import dis
from types import FrameType

from nbmonitor.line_profiler.operands import ATTRIBUTES, JUMPS, VARIABLE, called_function, instructions_of

TAKES_A_VALUE_AWAY = ("STORE", "POP", "RETURN", "YIELD", "LIST_APPEND", "SET_ADD", "MAP_ADD")


def is_only_used_by(frame: FrameType, line: int, names: set[str], operations: frozenset[str]) -> bool:
    """Whether all that a line makes from those variables ends in a comparison, or in a method or function so named."""
    on_line = [each for at, each in instructions_of(frame.f_code, frame.f_code.co_filename) if at == line]
    uses = [
        (on_line[index + 1 :], above)
        for index, each in enumerate(on_line)
        for above, name in enumerate(reversed(_loaded_by(each)))
        if name in names
    ]
    return bool(uses) and all(_ends_in(frame, rest, above, operations) for rest, above in uses)


def _loaded_by(instruction: dis.Instruction) -> tuple[str, ...]:
    """Python 3.13 fuses two loads in one instruction, or a store and a load."""
    operation, argument = instruction.opname, instruction.argval
    if "LOAD" not in operation or not any(kind in operation for kind in VARIABLE):
        return ()
    return argument[operation.startswith("STORE") :] if isinstance(argument, tuple) else (argument,)


def _ends_in(frame: FrameType, rest: list[dis.Instruction], above: int, operations: frozenset[str]) -> bool:
    """Follows a value, and each that is made from it, down the stack. `above` counts those that lie on it."""
    for each in rest:
        if each.opname in ATTRIBUTES and not above and each.argval in operations:
            return True
        if each.opcode in JUMPS or each.opname.startswith(TAKES_A_VALUE_AWAY):
            break
        above = max(0, above + dis.stack_effect(each.opcode, each.arg))
        called = called_function(frame.f_code, each.offset, frame.f_globals) or ""
        if not above and (each.opname == "COMPARE_OP" or called.rpartition(".")[2] in operations):
            return True
    return False
