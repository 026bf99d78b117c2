"""When an algorithm takes a kernel, and when its definition does."""

import pytest
from tvm import te, topi

import loopcast
from loopcast.lowering.algorithms import programs
from loopcast.lowering.algorithms.programs import problem_of
from loopcast.lowering.algorithms.script import body_of

OPTIONS = {"threads": 1, "quiet": True}
PLANES = "depthwise:channels=8,side=24"


def test_a_search_resumes_and_ends_when_the_plans_are_used_up(tmp_path):
    kernel = "attention:heads=1,queries=1,keys=8,width=8"
    first = loopcast.tune(kernel, out=tmp_path, trials=1, **OPTIONS)
    last = loopcast.tune(kernel, out=tmp_path, trials=30, **OPTIONS)
    assert first["trials"] == 1 < last["trials"] < 30 and last["verified"]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("result(", "(lambda *_: None)("), ("T.float32(0)", "T.float32(0) & T.float32(0)")],
    ids=["with wrong results", "with an error of TVM's"],
)
def test_a_race_goes_to_the_definition_if_the_plans_fail(right, wrong, tmp_path, monkeypatch):
    def spoiled(source, ports):
        assert right in source
        return body_of(source.replace(right, wrong), ports)

    monkeypatch.setattr(programs, "body_of", spoiled)
    loopcast.tune(PLANES, out=tmp_path, trials=2, **OPTIONS)
    rows = loopcast.formats.measurements.read_measurements([tmp_path])
    assert len(rows) == 2 and all(row.seconds and "loopcast.plan" not in row.trace for row in rows)


def attention_with(shift=topi.subtract, total=1.0):
    query, key, value = (te.placeholder((8, 8)) for _ in range(3))
    scores = topi.matmul(query, key)
    powers = topi.exp(shift(scores, topi.max(scores, 1, keepdims=True)))
    shares = topi.multiply(powers, topi.divide(total, topi.sum(powers, 1, keepdims=True)))
    return te.create_prim_func([query, key, value, topi.matmul(shares, value)])


def test_only_a_true_softmax_is_attention():
    def each(formula):
        return lambda x, most: te.compute(x.shape, lambda i, j: formula(x, most, i, j))

    assert problem_of(attention_with()).algorithm == "attention"
    assert problem_of(attention_with(each(lambda x, m, i, j: x[i, j] - m[i, 0])))
    assert not problem_of(attention_with(total=2.0))
    assert not problem_of(attention_with(each(lambda x, m, i, j: m[i, 0] - x[i, j])))
    assert not problem_of(attention_with(each(lambda x, m, i, j: x[j, i] - m[i, 0])))
    assert not problem_of(attention_with(each(lambda x, m, i, j: x[i, j] - m[j, 0])))


def depthwise_with(has_hole=False, is_diagonal=False):
    image, weights = te.placeholder((1, 12, 12, 8)), te.placeholder((3, 3, 8))
    r, s = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))

    def pixel(n, y, x, c):
        is_inside = te.all(y >= 1, y < 13, x >= 1, x < 13, *[x != 6] * has_hole)
        return te.if_then_else(is_inside, image[n, y - 1, x - 1, c], 0.0)

    padded = te.compute((1, 14, 14, 8), pixel)
    s, axes = (r, [r]) if is_diagonal else (s, [r, s])
    out = te.compute(
        image.shape, lambda n, y, x, c: te.sum(padded[n, y + r, x + s, c] * weights[r, s, c], axes)
    )
    return te.create_prim_func([image, weights, out])


def test_only_a_whole_window_over_a_whole_image_is_a_convolution():
    assert problem_of(depthwise_with()).algorithm == "separable"
    assert not problem_of(depthwise_with(has_hole=True))
    assert not problem_of(depthwise_with(is_diagonal=True))
