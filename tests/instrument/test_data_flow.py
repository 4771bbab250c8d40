"""Lines marked `# feeds` make what the line marked `# model` uses."""

import dis
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from nbmonitor.line_profiler import data_flow
from nbmonitor.line_profiler.frames import stack_from
from nbmonitor.line_profiler.item_ends import searches_at_end
from nbmonitor.line_profiler.operands import called_function, is_plain_python, line_leading_to, operands
from nbmonitor.line_profiler.operators import earlier_call, earlier_operator
from nbmonitor.line_profiler.stack_sample import interpret

LOOPS = {
    "a batch made by hand": """
rows = load()
for step in range(9):
    picked = sample(rows)  # feeds
    x = stack(  # feeds
        picked)  # feeds
    if step % 2:
        x = flip(x)  # feeds
    out = model(x)  # model
    x = x.numpy()
    total += score(x, out)
    save(model)
""",
    "acting in an environment": """
def play(self):
    while True:
        action = self.policy(self.seen)  # model
        self.seen, reward = envs.step(action)  # feeds
        self.rewards.append(reward)
""",
    "a buffer that is filled and sampled": """
for episode in range(9):
    for moment in play():  # feeds
        memory.push(moment)  # feeds
        frames.append(render())
    with torch.no_grad():
        batch = memory.sample()  # feeds
    learn(batch)  # model
""",
    "a step on one line": """
for name in names:  # feeds
    with open(name) as file:  # feeds
        x = parse(file)  # feeds
    loss = report()
    optimizer.zero_grad(); loss = model(x); loss.backward(); optimizer.step()  # model
""",
    "the heads of blocks": """
while batch := next(batches):  # feeds
    x = prepare(batch)  # feeds
    if model(x).argmax() == 1: correct += 1  # model
    log(correct)
""",
}


def lines_with(mark, source):
    return {number for number, line in enumerate(source.splitlines(), 1) if line.endswith(mark)}


@pytest.mark.parametrize("name", LOOPS)
def test_the_lines_that_feed_the_model(name, tmp_path):
    Path("loop.py").write_text(source := LOOPS[name])
    (model,) = lines_with("# model", source)
    assert data_flow.lines_feeding(str(tmp_path / "loop.py"), model) == lines_with("# feeds", source)


@pytest.mark.parametrize(
    ("source", "called"),
    [("np.linalg.norm(x.sum(), 2)", "numpy.linalg.norm"), ("np.abs(x).astype(int)", None), ("x.sum()", None)],
)
def test_a_function_with_no_frame_is_known_by_its_call(source, called):
    code = compile(source, "line", "eval")
    last = [each.offset for each in dis.get_instructions(code) if each.opname.startswith("CALL")][-1]
    assert called_function(code, last, {"np": np, "x": np.ones(2)}) == called


def test_a_decorated_function_of_a_library_is_known_by_its_own_name():
    source = """
def checked(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@checked
def f1_score():
    return stack_from(sys._getframe())
"""
    library = {"__name__": "sklearn.metrics", "sys": sys, "stack_from": stack_from}
    exec(compile(source, str(Path(np.__file__).with_name("metrics.py")), "exec"), library)
    assert interpret(library["f1_score"]()).position.call == "sklearn.f1_score"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for text in texts:\n    x = encode(text)\n    y = model(x)\n    kept.append(y)", True),
        ("for n in range(9):\n    x = images[n]\n    x = model(x)", True),
        ("for x in images:\n    pass\n    y = model(x); kept.append(y)", True),
        ("for x in images:\n    pass\n    if model(x) > 0: kept.append(x)", True),
        ("pass\npass\nanswers = [model(x) for x in images]", True),
        ("pass\npass\nanswers = list(map(answer, images))", True),
        ("while n < 9:\n    x = images[n]\n    kept.append(model(x))\n    n += 1", True),
        ("while n < 9:\n    level = levels[n]\n    x = model(x, level)\n    n += 1", False),
        ("while n < 9:\n    seen = camera.read()\n    show(model(seen))\n    n += 1", None),
        ("for t in times:\n    level = levels[t]\n    noise = model(x, level)\n    x = x - noise", False),
        ("for t in times:\n    pass\n    y, state = model(inputs[t], state)", False),
        ("while True:\n    seen = env.observe()\n    action = model(seen)\n    env.step(action)", None),
    ],
)
def test_whether_the_third_line_could_be_batched(source, expected, tmp_path):
    (path := tmp_path / "loop.py").write_text(source)
    assert data_flow.is_independent(str(path), 3) is expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("y = array * 2\ncount += len(probe)", 1),
        ("y = array[rows]\npass\ncount += len(probe)", 1),
        ("y = count * 2\ncount += len(probe)", None),
        ("y = (array * 2).sum()\ncount += len(probe)", None),
        ("y = array * 2\ny = array * 3 + len(probe)", None),
        ("if count:\n    y = array * 2\ncount += len(probe)", None),
        ("y = array * 2\nbool(probe)", None),
    ],
)
def test_a_sample_at_an_instant_call_goes_to_the_operator_before_it(source, expected):
    found = []

    class Probe:
        def __len__(self):
            found.append(earlier_operator(sys._getframe(1)))
            return 0

    exec(source, {"array": np.ones(3), "rows": [0], "count": 0, "probe": Probe()})
    assert found == [expected]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rows = list(range(9))\nprobe(rows)", 1),
        ("rows = list(range(9))\ncount = len(rows)\ndel rows\nprobe(count)", 1),
        ("rows = list(range(9))\nwrapped(rows, key=1)", 1),
        ("rows = list(range(9))\nrows *= 2\nprobe(rows)", None),
        ("rows = list(range(9))\nprobe(rows[0])", None),
        ("rows = list(range(9))\nprobe(sorted(rows))", None),
        ("rows = list(range(1))\nsorted(rows, key=probe)", None),
        ("rows = 0\nif rows:\n    list(rows)\nprobe(rows)", None),
    ],
)
def test_a_sample_in_a_function_that_has_just_begun_goes_to_the_call_before(source, expected):
    found = []

    def probe(_):
        found.append(earlier_call(sys._getframe(1), probe.__code__))

    def wrapper(*args, **kwargs):
        found.append(earlier_call(sys._getframe(1), wrapper.__code__))

    exec(source, {"probe": probe, "wrapped": wrapper})
    assert found == [expected]


LONG_LIST = list(range(10_000))


def label_of(key):
    return 1 if key in LONG_LIST else 0


def is_among(key, keys):
    return key in keys


class Labels:
    def __init__(self):
        self.known = LONG_LIST

    def of(self, key):
        return key in self.known


@pytest.mark.parametrize(
    ("line", "walks_the_list"),
    [
        ("y = -1 in long", True),
        ("y = -1 in short", False),
        ("y = long[1:]", True),
        ("y = long[::-1]", True),
        ("y = self.known[:-1]", True),
        ("y = long[-100:]", False),
        ("y = long[count : count + 32]", False),
        ("y = short[1:], long", False),
        ("y = label_of(-1)", True),
        ("y = self.of(-1)", True),
        ("y = is_among(-1, long)", True),
        ("y = is_among(-1, short)", False),
        ("y = str(long)", False),
        ("y = long[count:]", True),
        ("y = text[count:]", True),
        ("y = text[:9000]", False),
        ("y = many - {1}", True),
        ("y = {1} - many", False),
        ("y = {1} | many", True),
        ("y = -1 in many", False),
        ("y = long[count] in many", False),
        ("y = {**table, -1: 0}", True),
        ("y = [*long, 0]", True),
        ("y = [1, 2, 3], long", False),
        ("y = -1 in table", False),
        ("y = -1 in table.values()", True),
        ("y = -1 in frame['id'].values", True),
        ("y = -1 in splits['train']", True),
        ("y = -1 in splits['test']", False),
        ("y = long + [1]", True),
        ("y = -1 in long; short.append(len(long))", True),
        ("y = count % len(long)", False),
        ("y = count < len(long)", False),
        ("long += []", False),
        ("long.append(count + 1); del long[-1]", False),
    ],
)
def test_a_sample_at_the_next_call_goes_to_a_line_that_walks_a_large_container(line, walks_the_list):
    found = []
    names = {"long": LONG_LIST, "short": [1], "count": 0, "self": Labels(), "label_of": label_of, "is_among": is_among}
    names |= {"many": set(LONG_LIST), "table": dict.fromkeys(LONG_LIST), "splits": {"train": LONG_LIST, "test": [1]}}
    names |= {"text": "word " * 200_000, "frame": pd.DataFrame({"id": LONG_LIST})}
    exec(f"{line}\nprobe()", names | {"probe": lambda: found.append(earlier_operator(sys._getframe(1)))})
    assert found == [1 if walks_the_list else None]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return rows[i], 1 if i in wanted else 0", {2}),
        ("x = load(rows[i]); y = i in wanted\nreturn x, y", {2}),
        ("x = load(rows[i])\nreturn x, i", set()),
        ("x = load(rows[i])\nreturn x, label_of(i)", {3}),
        ("y = i in wanted\ncount = len(rows)\nreturn y, count", {2}),
        ("x = rows[i]\nreturn x, i in wanted", {3}),
        ("x = load(i)\nreturn x / 255, labels[i]", None),
        ("y = i in wanted\nif change:\n    y = change(y)\nreturn y", None),
    ],
)
def test_the_searches_that_end_an_item(body, expected):
    names = {"label_of": label_of}
    exec("def item(i):\n" + textwrap.indent(body, "    "), names)
    assert searches_at_end(names["item"], None) == expected


@pytest.mark.parametrize(
    ("line", "is_plain"),
    [
        ("lengths = sorted(map(len, words))", True),
        ("first = table[words[0]]", True),
        ("total = parts[0] + parts[1]", False),
        ("total = named['a'] @ named['a']", False),
        ("count = count + 1", False),
        ("out = tensor * len(words)", False),
    ],
)
def test_a_line_is_plain_python_only_if_all_its_values_are(line, is_plain):
    tensor = torch.ones(2)
    scope = {"words": ["a"], "table": {"a": 1}, "tensor": tensor, "parts": [tensor] * 2, "named": {"a": tensor}}
    exec(f"{line}\nframe = here()", scope := scope | {"count": 0, "here": lambda: sys._getframe(1)})
    assert is_plain_python(operands(scope["frame"], 1)) is is_plain


@pytest.mark.parametrize("body", ["if item:\n            count += 1", "if item: count += 1", "count += item"])
def test_the_jump_that_ends_a_loop_has_a_line_of_that_loop(body):
    names = {"__name__": "loop"}
    source = f"def loop(items):\n    count = 0\n    for item in items:\n        {body}\n"
    exec(compile(source, "loop.py", "exec"), names)
    code = names["loop"].__code__
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end)}
    (jump,) = [each.offset for each in dis.get_instructions(code) if each.opname.startswith("JUMP")][-1:]
    assert interpret([(code, jump, None, names)]).position.line == line_leading_to(code, jump) == (lines[jump] or 4)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for x in data:\n    model(x).sum().backward()\n    acc = score(model(held))", True),
        ("for x in data:\n    pass\n    out = model(held)\n    kept.append(out)\n    model(x).backward()", True),
        ("for x in data:\n    pass\n    acc = score(model(held))\n    learn(x)  # seen", True),
        ("for x in data:\n    pass\n    scores = model(x)\n    loss = scores.sum()\n    loss.backward()", False),
        ("for x in data:\n    pass\n    scores = model(x)\n    learn(scores)  # seen", False),
        ("for x in data:\n    pass\n    kept.append(model(x))\n    sum(kept).backward()", False),
        ("for x in data:\n    other(x).backward()\n    acc = learn(x)  # seen", False),
        ("for x in data:\n    pass\n    val = critic(x)\n    agent.memory.keep(val)\n    agent.learn()  # seen", False),
        ("for x in data:\n    pass\n    self.scores = model(x)\n    self.learn()  # seen", False),
        ("for x in data:\n    loss = model(x)\n    val = model(held)\n    loss.backward()\n    log.add(val)", True),
        ("def forward(x):\n    pass\n    self.scores = model(x)", False),
    ],
)
def test_whether_the_third_line_has_no_part_in_a_backward_pass(source, expected, tmp_path):
    (path := tmp_path / "loop.py").write_text(source)
    assert data_flow.bypasses_backward(str(path), 3, lines_with("# seen", source)) is expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for name, each in model.named_parameters():\n    total += each.norm()", True),
        ("pass\nkept = {name: each.cpu() for name, each in model.state_dict().items()}", True),
        ("for row in scores:\n    total += row.norm()\nfor each in model.parameters(): pass", False),
    ],
)
def test_whether_the_second_line_goes_through_the_weights(source, expected, tmp_path):
    (path := tmp_path / "loop.py").write_text(source)
    assert data_flow.goes_through_weights(str(path), 2) is expected
