import ast
import gc
import warnings

import pytest

from nbmonitor.line_profiler.parsing import parse

SOURCES = [
    r'pattern = "\d+\."',
    r'path = "C:\\"; quoted = "a\"b"; raw = r"\""',
    r'text = f"{x}\N{DEGREE SIGN}\n{y}" + rf"\{{{z}\}}"',
    'text = "a\\\nb"\ntotal = 1 + \\\n    2\nnext_line = 3',
    "y = 1if x1in else 2.5or 3",
]


def names_by_line(tree):
    return [(node.id, node.lineno) for node in ast.walk(tree) if isinstance(node, ast.Name)]


@pytest.mark.parametrize("source", SOURCES)
def test_every_name_keeps_its_line_and_python_has_nothing_to_warn_of(source):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        tree = parse(source)
        assert seen == []
        assert names_by_line(tree) == names_by_line(ast.parse(source))


@pytest.mark.parametrize("source", ["for x in", "x = 1\0"])
def test_a_file_that_is_no_longer_python_gives_nothing(source):
    assert parse(source) is None


def test_a_finalizer_that_leads_to_a_parse_is_not_kept_waiting_for_its_own_collection():
    ended = []

    class Cycle:
        def __del__(self):
            parse("x = 1")
            ended.append(True)

    cycle = Cycle()
    cycle.itself = cycle
    del cycle
    gc.collect()
    assert ended
