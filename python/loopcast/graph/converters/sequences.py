"""Sequences and optionals, which exist only while importing: as a list, and as a value or None."""

from typing import Any

from loopcast.graph.converters.node import Node, converts
from loopcast.graph.converters.values import Value, concat, constant, emit, require


def _place(position: Value | None, length: int, last: int) -> int:
    place = last if position is None else position.known("position").item()
    require(-length <= place <= last and last >= 0, f"a sequence of {length} has no place {place}")
    return place + length if place < 0 else place


@converts("SequenceConstruct", "SequenceEmpty")
def _construct(node: Node, *items: Value) -> list[Value]:
    return [*items]


@converts("SequenceAt")
def _at(node: Node, items: list[Value], position: Value) -> Value:
    return items[_place(position, len(items), len(items) - 1)]


@converts("SequenceInsert")
def _insert(node: Node, items: list[Value], item: Value, position: Any = None) -> list[Value]:
    place = _place(position, len(items), len(items))
    return [*items[:place], item, *items[place:]]


@converts("SequenceErase")
def _erase(node: Node, items: list[Value], position: Value | None = None) -> list[Value]:
    place = _place(position, len(items), len(items) - 1)
    return items[:place] + items[place + 1 :]


@converts("SequenceLength")
def _length(node: Node, items: list[Value]) -> Value:
    return constant(len(items), "int64")


@converts("ConcatFromSequence")
def _join(node: Node, items: list[Value]) -> Value:
    require(items, "its sequence is empty")
    axis = items[0].axis(node["axis"], node["new_axis"])
    return concat([emit("expand_dims", x, axis) if node["new_axis"] else x for x in items], axis)


@converts("SplitToSequence")
def _split(node: Node, x: Value, split: Value | None = None) -> list[Value]:
    size = x.shape[axis := x.axis(node["axis"])]
    sizes = node.numbers("split", split) if split else [1]
    if not split or not split.rank:
        require(sizes[0] > 0, "its split is not positive")
        sizes = [min(sizes[0], size - done) for done in range(0, size, sizes[0])]
    require(sum(sizes) == size, f"a size of {size} does not split into {sizes}")
    parts = x.split(axis, sizes)
    return parts if split or node["keepdims"] else [emit("squeeze", p, [axis]) for p in parts]


@converts("Optional")
def _optional(node: Node, content: Any = None) -> tuple[Any]:
    return (content,)


@converts("OptionalHasElement")
def _has_element(node: Node, content: Any = None) -> Value:
    return constant(content is not None, "bool")


@converts("OptionalGetElement")
def _element(node: Node, content: Any) -> tuple[Any]:
    require(content is not None, "its optional is empty")
    return (content,)
