"""The shapes of a model's inputs, from what it declares and what the user gives."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from loopcast.base.errors import InputError, unknown_name
from loopcast.workloads.sizes import Extent, Range, Size, bounds_of, evaluated, size_or_range

# A size is a number, a pair of ends, or text such as "1..512".
Shapes = Mapping[str, Sequence[Any]]
Declared = list[int | str] | None

_SIZE = r"[0-9]+(?:\s*\.\.\s*[0-9]+)?"
_UNNAMED = "?"
_USUAL_RANGES = (("batch", "1..8"), ("past|cache", "0..512"), ("seq|len|token|total", "1..512"))


def parse_shapes(texts: Sequence[str]) -> dict[str, list[int | Range]]:
    """Each is NAME=1x128 or NAME=1x1..512. A name may itself hold an equals sign."""
    shapes = {}
    for text in texts:
        match = re.fullmatch(rf"\s*(.+?)\s*=\s*({_SIZE}(?:\s*[xX\u00d7,]\s*{_SIZE})*)\s*", text)
        if not match or match[1] in shapes:
            raise InputError(
                f"Cannot take the shape '{text}'. Give each input's once, as in input_ids=1x128 "
                "or input_ids=1x1..512."
            )
        shapes[match[1]] = [*map(size_or_range, re.findall(_SIZE, match[2]))]
    return shapes


def declared_shape(value: Any) -> Declared:
    """Each dimension's size, or its name if it is free. None if even the rank is unknown."""
    tensor = value.type.tensor_type
    sizes = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or _UNNAMED
        for d in tensor.shape.dim
    ]
    return sizes if tensor.HasField("shape") else None


def _spelled(sizes: Sequence[object] | None) -> str:
    return "any shape" if sizes is None else " x ".join(map(str, sizes)) or "a scalar"


def _require_fitting(name: str, declared: Declared, shape: Sequence[Any]) -> None:
    ends = [each if isinstance(each, Range) else bounds_of(each) for each in shape]
    pairs = zip(declared or (), shape, strict=False)
    if (
        (declared is not None and len(declared) != len(shape))
        # Some exporters declare a free size as 0.
        or any(size != own for own, size in pairs if isinstance(own, int) and own)
        or any(each.low < 0 for each in ends)
        or math.prod(each.high for each in ends) >= 2**40
    ):
        raise InputError(
            f"The input {name} is {_spelled(declared)}, so it cannot be {_spelled(shape)}."
        )


def _proposal(declared: Declared, earlier: dict[str, str]) -> str:
    """By a dimension's name, or else by its place. `earlier` keeps each name to one proposal."""
    rank = len(declared or ())

    def size(axis: int, own: int | str) -> str:
        if not isinstance(own, str):
            return str(own)
        by_name = (each for words, each in _USUAL_RANGES if re.search(words, own, re.IGNORECASE))
        # Of an image, only the batch can have a range.
        by_place = "1..8" if axis == 0 and rank > 1 else "1..512" if axis <= 1 else "SIZE"
        proposed = next(by_name, "SIZE" if axis and rank > 3 else by_place)
        return proposed if own == _UNNAMED else earlier.setdefault(own, proposed)

    return "x".join(size(*each) for each in enumerate(declared or [_UNNAMED]))


def _refusal(free: Mapping[str, Declared]) -> InputError:
    listed, options = [], []
    proposed: dict[str, str] = {}
    for name, shape in free.items():
        names = {each for each in shape or [_UNNAMED] if isinstance(each, str)}
        is_formula = any(re.search(r"[+*]", each) for each in names) and len(free) > 1
        if _UNNAMED in names or not (names <= proposed.keys() or is_formula):
            options.append(f"--shape {name}={_proposal(shape, proposed)}")
        listed.append(f"{name} is {_spelled(shape)}")
    more = f"; and {len(listed) - 4} more" if listed[4:] else ""
    name, shape = next(iter(free.items()))
    options = options or [f"--shape {name}={_proposal(shape, proposed)}"]
    return InputError(
        f"The model has inputs with free dimensions: {'; '.join(listed[:4])}{more}. Give each a "
        f"size or a range, as in {' '.join(options)}."
    )


def _as_given(size: Extent | str) -> Any:
    return bounds_of(size) if isinstance(size, Size) else size


def settle_shapes(
    inputs: Mapping[str, Declared], given: Shapes, examples: Shapes
) -> dict[str, list[Extent]]:
    """A dimension's name has one size in all inputs, so one input's shape may settle another's.

    `examples` are the shapes of given values, which a range overrides.
    """
    stated: dict[str, Any] = {}
    named: dict[str, Extent] = {}
    shapes: dict[str, Any] = {}

    def settled(name: str, axis: int, size: Any) -> Extent:
        own = (inputs[name] or [_UNNAMED] * (axis + 1))[axis]
        own = own if isinstance(own, str) and own != _UNNAMED else f"axis {axis} of {name}"
        if isinstance(size, Size):
            return size
        if stated.setdefault(own, size) != size:
            raise InputError(
                f"The dimension {own} has one size in all inputs. It is given as "
                f"{stated[own]}, and as {size} in {name}."
            )
        return named.setdefault(own, Size.ranging(own, size) if isinstance(size, Range) else size)

    def derived(own: int | str) -> Extent | str:
        size = own if isinstance(own, int) else named.get(own, evaluated(own, named))
        return own if size is None else size

    for name, shape in [*given.items(), *(e for e in examples.items() if e[0] not in given)]:
        if name not in inputs:
            raise unknown_name("input", name, inputs)
        sizes = [each if isinstance(each, Size) else size_or_range(each) for each in shape]
        _require_fitting(name, inputs[name], sizes)
        known = [*map(derived, inputs[name] or [_UNNAMED] * len(sizes))]
        shapes[name] = [
            own if isinstance(own, Size) and name not in given else settled(name, axis, size)
            for axis, (own, size) in enumerate(zip(known, sizes, strict=True))
        ]
    shapes = {
        n: shapes.get(n, None if own is None else [*map(derived, own)]) for n, own in inputs.items()
    }
    if free := {
        n: shape for n, shape in shapes.items() if shape is None or str in map(type, shape)
    }:
        raise _refusal({n: shape and [*map(_as_given, shape)] for n, shape in free.items()})
    return shapes
