"""What a target can do with integers, as far as the graph depends on it."""

from typing import NamedTuple

from tvm.target import Target

from loopcast.tensorize.records import INTRINSICS


class Dots(NamedTuple):
    """The products that it has an intrinsic for."""

    of_bytes: bool  # uint8 times int8, four or more at a time.
    of_pairs: bool  # The same, if pairs.py has bounded the weights.
    of_words: bool  # int16 times int16 or int8, two at a time.
    are_signed: bool  # On a CPU, int8 times int8 four at a time. Then activations are made int8.


def dots_of(target: Target) -> Dots:
    own = [each for each in INTRINSICS.values() if not each.widened and each.runs_on(target)]
    on_bytes = [each for each in own if each.factors == ["uint8", "int8"]]
    return Dots(
        any(not each.needs_bounded_pairs for each in on_bytes),
        any(each.needs_bounded_pairs for each in on_bytes),
        any("int16" in each.factors for each in own),
        any(each.factors == ["int8", "int8"] and not each.gpu for each in own),
    )
