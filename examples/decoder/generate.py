"""Answers a question from a tuned decoder: generate.py EXPORTED TUNED "QUESTION"

It needs the package `tokenizers`, from 1.0 on.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import loopcast

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def tokenizer_of(exported: str) -> Any:
    return Tokenizer.from_file(str(Path(exported, "tokenizer.json"))).compile()


def empty_cache(library: Any) -> list[np.ndarray]:
    """All inputs after the tokens, with a past of no length."""
    return [
        np.zeros([0 if isinstance(size, str) else size for size in each.shape], each.dtype)
        for each in library.arguments[1:]
    ]


def greedy(step: Callable[..., Any], prompt: Sequence[int], cache: list[Any]) -> Iterator[int]:
    """The first call takes the whole prompt, and each later one a single token."""
    tokens = [*prompt]
    while True:
        logits, *cache = step(np.array([tokens], "int64"), *cache)
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main(exported: str, tuned: str, question: str) -> None:
    tokenizer, library = (
        tokenizer_of(exported),
        loopcast.load(tuned),
    )
    prompt, end = tokenizer.encode(CHAT.format(question)).ids, tokenizer.token_to_id("<|im_end|>")
    room = library.summary["ranges"]["past_length"][1] - len(prompt)
    tokens = islice(greedy(library, prompt, empty_cache(library)), max(room, 1))
    print(tokenizer.decode([*takewhile(lambda token: token != end, tokens)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
