"""Inputs for the networks of networks.py."""

import numpy as np

TOKENS, WORDS = 128, 30000


def values_for(argument, generator, shape=None) -> np.ndarray:
    """An image; or a sentence whose last quarter is padding."""
    if argument.type == "tensor(float)":
        return generator.standard_normal(shape or argument.shape, "float32")
    if argument.name == "attention_mask":
        return (np.arange(TOKENS) < 3 * TOKENS // 4).astype("int64")[None]
    return generator.integers(0, WORDS if argument.name == "input_ids" else 2, (1, TOKENS))
