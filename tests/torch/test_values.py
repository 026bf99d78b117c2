"""A library that passed on one call's values must be right on others."""

import itertools
import math
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from loopcast.pytorch.backend import FallbackWarning

EXTREMES = [-1e7, -200, -30, -2.5, -0.3, -1e-8, -0.0, 0, 3e-6, 0.4, 1, 30, 200]


def ours(model, **options):
    return torch.compile(model, backend="loopcast", **options)


def test_functions_hold_at_extremes(graphs):
    def functions(x, y):
        loss = functional.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction="none")
        exact = x.log1p(), x.clone().log1p_(), x.expm1(), functional.logsigmoid(x), x % y, x % 3
        return exact, (loss, torch.atan2(x, y), torch.logaddexp(x, y), torch.logaddexp2(x, y))

    x, y = torch.tensor([*itertools.product(EXTREMES, repeat=2)]).T.contiguous()
    compiled = ours(functions)
    compiled(torch.rand_like(x) + 1, torch.rand_like(y) + 2)
    (exact, near), expected = compiled(x, y), functions(x, y)
    assert_close(exact, expected[0], rtol=1e-5, atol=1e-30, equal_nan=True)
    assert_close(near, expected[1], rtol=1e-5, atol=1e-6)
    assert [each.builds for each in graphs] == [1]


def test_a_diagonal_ignores_the_rest():
    def function(x):
        return x.diagonal(1) + 1, x.diag(-1), x.trace()

    compiled, x = ours(function), torch.randn(4, 5)
    compiled(x)
    x[0, 3] = x[3, 0] = -math.inf
    assert_close(compiled(x), function(x))


def test_a_query_that_sees_no_key_gives_zeros():
    def function(x, mask):
        masks = mask, torch.where(mask, 0.5, -math.inf)
        return [functional.scaled_dot_product_attention(x, x, x, each) for each in masks]

    compiled, x, mask = ours(function), torch.randn(1, 2, 5, 8), torch.ones(5, 5).tril().bool()
    compiled(x, mask)
    mask[:, :2] = False
    assert_close(compiled(x, mask), function(x, mask))


def test_a_scatter_averages_what_meets():
    def function(x, index):
        return [
            x.scatter_reduce(0, index, x * 3, "mean", include_self=own) for own in (True, False)
        ]

    compiled, x = ours(function), torch.randn(4)
    compiled(x, torch.arange(4))
    assert_close(compiled(x, index := torch.tensor([2, 2, 0, 2])), function(x, index))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: functional.embedding(i, x),
        lambda x, i: x.index_select(1, i),
        lambda x, i: x.gather(1, i[:, None]),
        lambda x, i: x.scatter(1, i[:, None], 2.0),
        lambda x, i: x.clone().index_add_(0, i, x),
        lambda x, i: functional.cross_entropy(x, i),
        lambda x, i: functional.one_hot(i, 3) * x,
    ],
)
def test_an_index_that_pytorch_refuses_is_refused(function, graphs):
    compiled, x, index = ours(function), torch.randn(3, 3), torch.tensor([2, 0, 1])
    assert_close(compiled(x, index), function(x, index))
    for wrong in -1, 3:
        with pytest.raises((IndexError, RuntimeError)):
            compiled(x, torch.tensor([2, wrong, 1]))
    assert graphs[0].libraries


def test_an_ignored_class_is_no_wrong_index():
    compiled, x = ours(lambda x, i: functional.cross_entropy(x, i)), torch.randn(3, 3)
    compiled(x, torch.arange(3))
    target = torch.tensor([1, -100, 2])
    assert_close(compiled(x, target), functional.cross_entropy(x, target))


def test_what_has_no_right_translation_runs_in_pytorch():
    with pytest.warns(FallbackWarning, match="logcumsumexp"):
        ours(lambda x: x.logcumsumexp(0))(torch.randn(4))


@pytest.mark.parametrize("is_norm_first", [False, True])
def test_pytorchs_fused_encoder_layer_is_taken(is_norm_first, graphs):
    options = {"norm_first": True, "activation": "gelu"} if is_norm_first else {}
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **options).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    masks = {"src_key_padding_mask": padding} if is_norm_first else {}
    assert_close(ours(layer)(x, **masks), layer(x, **masks))
    assert sum(each.builds for each in graphs) == 1


def test_results_that_are_views_stay_views(graphs):
    linear = nn.Linear(4, 6)

    def function(x):
        hidden = linear(x)
        return hidden[0], hidden, x.t(), *hidden.exp().chunk(2, -1)

    compiled = ours(function, dynamic=True)
    for rows in 3, 5:
        x = torch.randn(rows, 4)
        assert_close(results := compiled(x), function(x), check_stride=True)
    results[1].zero_()
    assert not results[0].any() and results[2].data_ptr() == x.data_ptr()
    assert [each.builds for each in graphs] == [1]


def test_other_threads_may_use_pytorch_during_a_build(graphs):
    served, x = ours(nn.Linear(4, 4)), torch.randn(2, 4)
    expected, call, is_over, results = served(x), nn.Module.__call__, threading.Event(), []

    @torch.no_grad()
    def serve():
        while not is_over.wait(0.005):
            torch.rand(1)
            results.append(served(x))

    (thread := threading.Thread(target=serve)).start()
    try:
        model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
        assert_close(ours(lambda x: model(x) + 1)(x), model(x) + 1)
    finally:
        is_over.set()
        thread.join()
    assert nn.Module.__call__ is call
    assert results and all(torch.allclose(each, expected) for each in results)
