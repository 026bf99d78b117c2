"""The comparison of one output, on arrays alone."""

import numpy as np
import pytest

from loopcast.checking.tolerance import Comparison

pytestmark = pytest.mark.filterwarnings("error")
VALUES = np.random.default_rng(0).standard_normal(4000).astype("float32")


def fault(actual, expected, *perturbed):
    comparison = Comparison(np.asarray(actual), np.asarray(expected))
    for each in perturbed:
        comparison.allow(np.asarray(each), np.asarray(expected))
    return comparison.finding().fault


def noisy(size, seed):
    return VALUES + size * np.random.default_rng([1, seed]).standard_normal(4000, "float32")


def test_the_tight_bound_is_that_of_the_narrower_type():
    assert not fault(noisy(1e-6, 0), VALUES)
    assert "differs by more than 1e-05" in fault(noisy(1e-4, 0), VALUES)
    assert not fault(noisy(1e-4, 0), VALUES.astype("float16"))
    assert fault(noisy(1e-6, 0).astype("float64"), VALUES.astype("float64"))


def test_small_values_do_not_hide_behind_masked_ones():
    masked = np.where(np.arange(4000) % 4, VALUES, np.float32(-3e38))
    assert "3,000 of 4,000" in fault(masked + np.float32(0.01), masked)
    assert fault(-masked[::4], masked[::4], masked[::4] * np.float32(1.000001))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([np.nan, 1.0], [0.0, 1.0]),
        ([0.0, 1.0], [np.nan, 1.0]),
        ([np.inf, 1.0], [-np.inf, 1.0]),
        ([1e-9, 0.0], [0.0, 0.0]),
        ([2**62 + 1], [2**62]),
        ([True], [False]),
        ([1.0], [[1.0]]),
        ([1], [1.0]),
    ],
)
def test_what_differs_in_kind_fails(actual, expected):
    assert fault(actual, expected) and fault(actual, expected, expected)
    assert not fault(expected, expected)


def test_scalars_and_empty_outputs_are_compared():
    assert "it is 2, and not 1" in fault(np.float32(2), np.float32(1), np.float32(1.00001))
    assert not fault(np.zeros((0, 3)), np.zeros((0, 3)))


def test_noise_is_allowed_only_as_far_and_as_often_as_the_reference_moves():
    draws = [noisy(0.05, seed) for seed in range(1, 9)]
    assert not fault(noisy(0.05, 0), VALUES, *draws)
    assert fault(noisy(0.2, 0), VALUES, *draws)
    assert "times as large" in fault(noisy(0.01, 0) * np.float32(1.03), VALUES, *draws)
    one_flip = np.where(np.arange(4000) == 7, VALUES + 1, VALUES)
    assert not fault(one_flip, VALUES, one_flip)
    assert fault(noisy(1e-3, 0), VALUES, one_flip)


def test_zeros_fail_however_far_the_reference_moves():
    draws = [noisy(1, seed) for seed in range(32)]
    assert "try --inputs" in fault(np.zeros_like(VALUES), VALUES, *draws)


def test_an_index_may_differ_only_as_a_perturbed_run_does():
    assert not fault([900], [3], [3], [900])
    assert fault([500], [3], [3], [900])
