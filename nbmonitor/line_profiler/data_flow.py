"""Which lines of a loop make what another line uses, read from the source."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nbmonitor.line_profiler.parsing import parse

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
LOOPS = (ast.For, ast.While)
DETACHING = ("item", "detach", "data", "float", "tolist")
PARTS_OF_A_MODEL = ("parameters", "params", "buffers", "modules", "children", "layers", "state_dict", "param_groups")
ADDING_METHODS = ("append", "appendleft", "extend", "insert", "add", "push", "put", "store", "update")


@dataclass(frozen=True)
class Statement:
    """A simple one, or the head of a block."""

    lines: range
    reads: frozenset[str]
    arguments: frozenset[str]  # those of its reads that a function is given
    replaces: frozenset[str]
    adds_to: frozenset[str]
    inside: tuple[ast.AST, ...]  # the blocks around it, outermost first
    has_comprehension: bool  # or a call of `map`
    begins_loop: bool


def lines_feeding(filename: str, line: int) -> frozenset[int]:
    return _lines_feeding(_source(filename), line)


def goes_through_items(filename: str, line: int, model_lines: set[int]) -> bool:
    """Whether that line is in a comprehension or a loop from which none of those lines calls the model."""
    for each in _statements_of(_source(filename)):
        if line in each.lines:
            loops = [range(at.lineno, (at.end_lineno or 0) + 1) for at in each.inside if isinstance(at, LOOPS)]
            if any(model_lines.isdisjoint(lines) for lines in loops + [each.lines] * each.has_comprehension):
                return True
    return False


def goes_through_weights(filename: str, line: int) -> bool:
    """Whether that line, or the head of a loop around it, lists the parts of a model."""
    statements = _statements_of(_source(filename))
    own = [each for each in statements if line in each.lines]
    heads = [each for each in statements if each.begins_loop and own and each.inside[-1] in own[0].inside]
    return any(name.endswith(PARTS_OF_A_MODEL) for each in own + heads for name in each.reads)


def bypasses_backward(filename: str, line: int, seen_in_backward: set[int]) -> bool:
    """Whether the loop around that line has backward passes, and none of them on anything that the line has made."""
    return _bypasses_backward(_source(filename), line, frozenset(seen_in_backward))


def is_independent(filename: str, line: int) -> bool | None:
    """Whether each turn of its loop gives that line a new item, rather than something made from its last result.

    None if it is in no loop, or if neither can be seen.
    """
    statements, at = _loop_around(_source(filename), line)
    if not statements:  # it stands alone, at the top of a cell or a script
        return any(line in each.lines and each.has_comprehension for each in _statements_of(_source(filename))) or None
    target, (feeding, needed) = statements[at], _backwards(statements, at)
    loops = [block for block in target.inside if isinstance(block, LOOPS)]
    if loops and needed & target.replaces and not target.has_comprehension:
        return False
    is_given_items = any(isinstance(loop, ast.For) and loop.lineno in feeding for loop in loops)
    # Such as `i += 1`, which makes a `while` go through items as a `for` does.
    is_counted = bool(loops) and any(
        each.lines[0] in feeding and each.adds_to and not each.reads for each in statements
    )
    return True if is_given_items or is_counted or target.has_comprehension else None


def is_chained(filename: str, line: int) -> bool:
    """Whether that line replaces its own input, as `x = layer(x)` does. A running sum is no such input."""
    statements, at = _loop_around(_source(filename), line)
    return any(each.replaces & each.arguments and not each.has_comprehension for each in statements[at : at + 1])


def line_adding_to(filename: str, near_line: int, name: str) -> int | None:
    """The one line, in the loop around that one, which adds a tensor to the variable with its graph."""
    statements, _ = _loop_around(_source(filename), near_line)
    adding = (each for each in statements if name in each.adds_to or name in each.replaces & each.reads)
    lines = [each.lines[0] for each in adding if not any(read.rpartition(".")[2] in DETACHING for read in each.reads)]
    return lines[0] if len(lines) == 1 else None


def _source(filename: str) -> str:
    return "".join(linecache.getlines(filename))


@functools.lru_cache(maxsize=256)
def _lines_feeding(source: str, line: int) -> frozenset[int]:
    statements, at = _loop_around(source, line)
    return _backwards(statements, at)[0] if statements else frozenset()


@functools.lru_cache(maxsize=64)
def _bypasses_backward(source: str, line: int, seen_in_backward: frozenset[int]) -> bool:
    statements = [_through_objects(each) for each in _loop_around(source, line)[0]]
    ends = [
        at
        for at, each in enumerate(statements)
        if not seen_in_backward.isdisjoint(each.lines) or any(name.endswith(".backward") for name in each.reads)
    ]
    return bool(ends) and not any(line in {*statements[at].lines, *_backwards(statements, at)[0]} for at in ends)


def _through_objects(each: Statement) -> Statement:
    """An object may keep what any of its methods is given, and use that in any other."""
    is_given = bool(each.arguments) and not each.replaces
    changed = each.replaces | each.adds_to | (each.reads if is_given else frozenset())
    return replace(each, reads=each.reads | _owners(each.reads), adds_to=each.adds_to | _owners(changed))


def _owners(names: frozenset[str]) -> set[str]:
    return {name.partition(".")[0] for name in names if "." in name}


def _backwards(statements: list[Statement], at: int) -> tuple[frozenset[int], set[str]]:
    """Goes round the loop once. Gives the lines that this statement needs, and the names that are still needed then."""
    target = statements[at]
    needed, found = set(target.reads), set[int]()
    for each in reversed(statements[at + 1 :] + statements[:at]):
        if needed & (each.replaces | each.adds_to):
            always_runs = all(block in target.inside or isinstance(block, ast.With) for block in each.inside)
            needed = (needed - each.replaces if always_runs else needed) | each.reads
            found.update(each.lines)
    return frozenset(found), needed


def _loop_around(source: str, line: int) -> tuple[list[Statement], int]:
    """The statements of the outermost loop around a line, or else of its function, and which of them it is in."""
    everything = _statements_of(source)
    target = next((each for each in reversed(everything) if line in each.lines), None)
    if target is None:
        return [], 0
    scope = _scope_of(target)
    own_blocks = target.inside[target.inside.index(scope) + 1 :] if scope else target.inside
    around = next((block for block in own_blocks if isinstance(block, LOOPS)), scope)
    statements = [each for each in everything if around in each.inside and _scope_of(each) is scope]
    # Of several statements on the line, any may be the one that is meant.
    parts = [each for each in statements if line in each.lines and (each is target or not each.begins_loop)]
    if not parts:
        return [], 0
    at = statements.index(parts[0])
    return [*statements[:at], functools.reduce(_joined, parts), *statements[at + len(parts) :]], at


def _joined(first: Statement, second: Statement) -> Statement:
    return replace(
        first,
        reads=first.reads | (second.reads - first.replaces),
        replaces=first.replaces | second.replaces,
        adds_to=first.adds_to | second.adds_to,
        has_comprehension=first.has_comprehension or second.has_comprehension,
    )


def _scope_of(statement: Statement) -> ast.AST | None:
    return next((block for block in reversed(statement.inside) if isinstance(block, SCOPES)), None)


@functools.lru_cache(maxsize=8)
def _statements_of(source: str) -> list[Statement]:
    try:
        return list(_flattened(tree, ())) if (tree := parse(source)) else []
    except RecursionError:  # its blocks are nested too deeply to walk
        return []


def _flattened(node: ast.AST, inside: tuple[ast.AST, ...]) -> Iterator[Statement]:
    for child in ast.iter_child_nodes(node):
        if head := _head_of(child):
            yield _statement(head, (*inside, child))
        elif isinstance(child, ast.stmt) and not hasattr(child, "body") and not isinstance(child, ast.Match):
            yield _statement([child], inside)
        if not isinstance(child, ast.expr):
            yield from _flattened(child, (*inside, child))


def _head_of(node: ast.AST) -> list[ast.stmt | ast.expr]:
    if isinstance(node, ast.With):
        return [part for item in node.items for part in (item.context_expr, item.optional_vars) if part]
    if isinstance(node, ast.For):
        return [node.target, node.iter]
    return [node.test] if isinstance(node, ast.While | ast.If) else []


def _is_comprehension(node: ast.AST) -> bool:
    return isinstance(node, ast.comprehension) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "map")


def _statement(parts: list[ast.stmt | ast.expr], inside: tuple[ast.AST, ...]) -> Statement:
    reads, replaces, adds_to = set[str](), set[str](), set[str]()
    for node in (node for part in parts for node in ast.walk(part)):
        if isinstance(node, ast.Name | ast.Attribute):
            (replaces if isinstance(node.ctx, ast.Store) else reads).add(ast.unparse(node))
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            adds_to.add(ast.unparse(node.value))
        elif isinstance(node, ast.AugAssign):
            adds_to.add(ast.unparse(node.target))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            called = node.value.func
            if isinstance(called, ast.Attribute) and called.attr in ADDING_METHODS:
                adds_to.add(ast.unparse(called.value))
    lines = range(parts[0].lineno, (parts[-1].end_lineno or parts[0].lineno) + 1)
    has_comprehension = any(_is_comprehension(node) for part in parts for node in ast.walk(part))
    reads.discard("self")
    given = (each for part in parts for call in ast.walk(part) if isinstance(call, ast.Call) for each in call.args)
    arguments = {node.id for each in given for node in ast.walk(each) if isinstance(node, ast.Name)}
    names = (frozenset(reads), frozenset(arguments), frozenset(replaces - adds_to), frozenset(adds_to))
    begins_loop = isinstance(parts[0], ast.expr) and isinstance(inside[-1], LOOPS)
    return Statement(lines, *names, inside, has_comprehension, begins_loop)
