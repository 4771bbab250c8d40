"""The values that a line of code names, found without running any of the user's code."""

from __future__ import annotations

import bisect
import dis
import functools
from itertools import accumulate, islice, takewhile
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from nbmonitor.line_profiler.attributes import attributes_of, library_of, method_of
from nbmonitor.line_profiler.names import variables
from nbmonitor.line_profiler.usercode import is_users

VARIABLE = ("_FAST", "_NAME", "_GLOBAL", "_DEREF")
ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
CONTAINERS = (list, tuple, set, dict)
COMPREHENSION_INPUT = ".0"
MISSING = object()
FIRST_INSTRUCTION = bytes([dis.opmap.get("RESUME", 0), 0])  # Python 3.10 has none


class Operands(NamedTuple):
    reads: dict[str, Any]  # by dotted name
    stores: dict[str, Any]  # as they are now, which is from the time before
    words: set[str]  # every name and attribute


@functools.lru_cache(maxsize=16)
def instructions_of(code: CodeType, filename: str) -> list[tuple[int, dis.Instruction]]:
    starts, line, found = dict(dis.findlinestarts(code)), 0, []
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        found.append((line, instruction))
    return found


@functools.lru_cache(maxsize=64)
def line_leading_to(code: CodeType, offset: int) -> int:
    """For an instruction that has no line, as the jump at the end of a loop has none after an `if`."""
    instructions = [entry for entry in instructions_of(code, code.co_filename) if entry[1].offset <= offset]
    branches = (line for line, each in instructions if each.opcode in JUMPS and each.argval == offset)
    return next(branches, instructions[-1][0] if instructions else 0) or code.co_firstlineno


def _attribute(owner: Any, name: str) -> Any:
    own = attributes_of(owner)
    tables = (own, *(own.get(table) for table in ("_modules", "_parameters", "_buffers")))  # torch.nn.Module's
    return next((table[name] for table in tables if isinstance(table, dict) and name in table), MISSING)


def operands(frame: FrameType, line: int) -> Operands:
    code = frame.f_code
    return operands_of(frame, [each for at, each in instructions_of(code, code.co_filename) if at == line])


def operands_of(frame: FrameType, instructions: list[dis.Instruction]) -> Operands:
    scope = frame.f_globals | variables(frame)
    found = Operands({}, {}, set())
    path = ""
    for instruction in instructions:
        operation, argument = instruction.opname, instruction.argval
        if operation == "EXTENDED_ARG":
            continue
        if operation in ATTRIBUTES:
            found.words.add(argument)
            value = _attribute(found.reads[path], argument) if path in found.reads else MISSING
            if value is not MISSING:
                found.reads[f"{path}.{argument}"] = value
                del found.reads[path]
            path = f"{path}.{argument}"
        elif operation.startswith(("LOAD", "STORE")) and any(kind in operation for kind in VARIABLE):
            names = argument if isinstance(argument, tuple) else (argument,)  # 3.13 fuses two in one
            for path, storing in zip(names, (operation[0] == "S", "_STORE" in operation), strict=False):
                found.words.add(path)
                if path in scope:
                    (found.stores if storing else found.reads)[path] = scope[path]
        else:
            path = ""
    return found


def is_plain_python(found: Operands) -> bool:
    """Whether a line works on text or containers, and on nothing but Python's own values and NumPy's."""
    values = [value for name, value in (found.reads | found.stores).items() if name != COMPREHENSION_INPUT]
    return any(type(value) in (str, *CONTAINERS) for value in values) and all(map(_is_plain, values))


def _is_plain(value: Any, depth: int = 3) -> bool:
    if type(value) in CONTAINERS:
        items = list(islice(value.values() if type(value) is dict else value, 2))
        return depth > 0 and all(_is_plain(item, depth - 1) for item in items)
    return type(value) in (str, bytes, int, float, bool) or library_of(value) == "numpy"


def has_just_begun(frame: FrameType) -> bool:
    """Whether a function has been entered, and has run nothing yet."""
    at = frame.f_lasti
    return at < 0 or frame.f_code.co_code[at : at + 2] == FIRST_INSTRUCTION


def words_of(code: CodeType, line: int) -> set[str]:
    """The names and attributes on a line, for where its variables cannot be read."""
    on_line = (each for at, each in instructions_of(code, code.co_filename) if at == line)
    return {each.argval for each in on_line if each.opcode in dis.hasname}


@functools.lru_cache(maxsize=512)
def expression_at(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The instructions of the call or operator at that offset, with those of its operands. Otherwise only its own."""
    instructions = [each for _, each in instructions_of(code, code.co_filename)]
    at = bisect.bisect_right(instructions, offset, key=lambda each: each.offset) - 1
    at += instructions[at].opname == "PRECALL"  # Python 3.11 calls built-in functions from there
    if not instructions[at].opname.startswith(("CALL", "BINARY_")):
        return [instructions[at]]
    added = 0  # to the stack, from an instruction to the end; the whole expression adds one value
    for index in range(at, -1, -1):
        each = instructions[index]
        added += dis.stack_effect(each.opcode, each.arg, jump=False)
        if added >= 1:
            return instructions[index + (each.opname == "PUSH_NULL") : at + 1]
    return [instructions[at]]


def whole_call_at(code: CodeType, offset: int) -> list[dis.Instruction]:
    """With its arguments. Only the instruction at that offset, if it is no call."""
    expression = expression_at(code, offset)
    return expression if expression[-1].opname.startswith("CALL") else expression[-1:]


def keywords_of(code: CodeType, offset: int) -> tuple[object, ...]:
    """Of the call at that offset. They are the last constant before it."""
    *before, call = [each for each in whole_call_at(code, offset) if each.opname != "PRECALL"]
    has_names = before and (call.opname.endswith("_KW") or before[-1].opname == "KW_NAMES")
    return tuple(code.co_consts[before[-1].arg or 0]) if has_names else ()


def _call_at(code: CodeType, offset: int) -> list[dis.Instruction]:
    """Empty unless it is a call that begins with a global."""
    call = whole_call_at(code, offset)
    return call if call[1:] and call[0].opname in ("LOAD_GLOBAL", "LOAD_NAME") else []


@functools.lru_cache(maxsize=512)
def works_for_call(code: CodeType, offset: int, call_offset: int) -> bool:
    """Whether that instruction makes an argument of the call, or the next item of a loop on the call's own line."""
    call, own = whole_call_at(code, call_offset), whole_call_at(code, offset)[-1]
    lines = {each.offset: line for line, each in instructions_of(code, code.co_filename)}
    gives_its_items = own.opname == "FOR_ITER" and lines[own.offset] == lines[call[-1].offset]
    return own.offset < call[-1].offset and (call[0].offset < own.offset or gives_its_items)


def called_name(code: CodeType, offset: int) -> str | None:
    """`np` for the outer call in `np.sort(x.cpu())`."""
    return next((str(each.argval) for each in _call_at(code, offset)), None)


def name_of_callee(code: CodeType, offset: int) -> str:
    """`append` for `self.rows.append(row)`, and `len` for `len(rows)`."""
    call = whole_call_at(code, offset)
    return str([call[0], *takewhile(lambda each: each.opname in ATTRIBUTES, call[1:])][-1].argval)


def called_function(code: CodeType, offset: int, namespace: dict[str, Any]) -> str | None:
    """`numpy.sort` for that call. A function written in C has no frame by which it could be known."""
    call = _call_at(code, offset)
    found = namespace.get(call[0].argval) if call else None
    if type(found) is BuiltinFunctionType and type(found.__module__) is str:  # it was imported by its own name
        name = f"{found.__module__.partition('.')[0]}.{found.__name__}"
    elif type(found) is ModuleType:
        name = found.__name__
    else:
        return None
    path = list(takewhile(lambda each: each.opname in ATTRIBUTES, call[1:]))
    rest = call[1 + len(path) :]
    # Its arguments pile up above it. If a call uses them up before the end, a method of its result is being called.
    heights = accumulate(dis.stack_effect(each.opcode, each.arg, jump=False) for each in rest[:-1])
    is_over = any(height <= 0 and each.opname.startswith("CALL") for height, each in zip(heights, rest, strict=False))
    return None if is_over else ".".join([name, *(each.argval for each in path)])


def called_helper(code: CodeType, offset: int, namespace: dict[str, Any], owner: Any) -> FunctionType | None:
    """The user's own function, for a call such as `label_of(name)` or `self.label_of(name)`. `owner` is `self`."""
    call = whole_call_at(code, offset)
    if call[1:] and call[0].argval == "self" and call[1].opname in ATTRIBUTES:
        found = method_of(owner, call[1].argval)
    else:
        found = namespace.get(called_name(code, offset) or "")
    return found if type(found) is FunctionType and is_users(found.__code__.co_filename) else None
