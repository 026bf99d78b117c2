"""A dimension as a summary gives it: a number, or arithmetic on the names of sizes."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loopcast.base.errors import InputError
from loopcast.base.terminal import escaped

# In Python and in C. Sizes are not negative, so the two divide alike.
_OPERATIONS: dict[object, tuple[Callable[[int, int], int], str]] = {
    ast.Add: (operator.add, "({0} + {1})"),
    ast.Sub: (operator.sub, "({0} - {1})"),
    ast.Mult: (operator.mul, "({0} * {1})"),
    ast.FloorDiv: (operator.floordiv, "({0} / {1})"),
    ast.Mod: (operator.mod, "({0} % {1})"),
    "min": (min, "({0} < {1} ? {0} : {1})"),
    "max": (max, "({0} > {1} ? {0} : {1})"),
}
_DIVISIONS = (ast.FloorDiv, ast.Mod)

# A number, a size's name, or an operation and two of these.
_Tree = Any


class Formula:
    """`names` are those of the sizes that it uses. A size's name may be any text."""

    def __init__(self, given: int | str, sizes: Sequence[str]) -> None:
        self.names: set[str] = set()
        self._sizes = sorted(sizes, key=len, reverse=True)
        named = "|".join(map(re.escape, self._sizes)) or "(?!)"
        text = re.sub(
            rf"(?<![\w.])(?:{named})(?![\w(.])",
            lambda match: f"size_{self._sizes.index(match[0])}",
            str(given),
        )
        try:
            self._tree = given if isinstance(given, int) else self._read(self._last_line(text))
        except (SyntaxError, ValueError, LookupError, AttributeError):
            raise InputError(
                f"The size {escaped(str(given))} does not follow from the library's values. "
                "Tune again, with a --value for each size."
            ) from None

    @staticmethod
    def _last_line(text: str) -> ast.expr:
        """TVMScript declares the variables first."""
        return ast.parse(text.splitlines()[-1].strip(), mode="eval").body

    def _read(self, node: Any) -> _Tree:
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.Name):
            self.names.add(name := self._sizes[int(node.id.removeprefix("size_"))])
            return name
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return _OPERATIONS[ast.Sub], 0, self._read(node.operand)
        if isinstance(node, ast.Call) and node.func.attr in ("int32", "int64", "Cast"):  # type: ignore[attr-defined]
            return self._read(node.args[-1])
        kind = node.func.attr if isinstance(node, ast.Call) else type(node.op)  # type: ignore[attr-defined]
        a, b = map(self._read, node.args if isinstance(node, ast.Call) else (node.left, node.right))
        if kind in _DIVISIONS and not (isinstance(b, int) and b > 0):
            raise ValueError("It could divide by zero.")
        return _OPERATIONS[kind], a, b

    def at(self, point: Mapping[str, int]) -> int:
        def value(tree: _Tree) -> int:
            if isinstance(tree, tuple):
                return tree[0][0](value(tree[1]), value(tree[2]))
            return point[tree] if isinstance(tree, str) else tree

        return value(self._tree)

    def in_c(self, spellings: Mapping[str, str]) -> str:
        def text(tree: _Tree) -> str:
            if isinstance(tree, tuple):
                return tree[0][1].format(text(tree[1]), text(tree[2]))
            return spellings[tree] if isinstance(tree, str) else str(tree)

        return text(self._tree)
