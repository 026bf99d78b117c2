"""Builds a program from the TVMScript that src/algorithms writes.

TVM's parser visits each node of each expression in Python, which took a quarter of the time to
compile a convolutional network. Here Python evaluates whole expressions, and only the statements
are visited. It takes loops, blocks, conditions, stores and bindings; `and` and `or` must be spelled
`T.And` and `T.Or`, and a name for an expression needs `T.meta_var` or `T.let`.
"""

import ast
from typing import Any

import tvm
from tvm import tirx
from tvm.script import tirx as T
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder.ir import meta_var
from tvm.tirx.script import builder

Names = dict[str, Any]


def _value(node: ast.expr, names: Names) -> Any:
    return eval(compile(ast.Expression(node), "<algorithm>", "eval"), names)


def _assign(target: ast.expr, value: Any, names: Names) -> None:
    match target:
        case ast.Subscript(buffer, index):
            builder.buffer_store(_value(buffer, names), value, _value(index, names))
        case ast.Tuple(targets):
            for each, part in zip(targets, value, strict=True):
                _assign(each, part, names)
        case ast.Name(name) if isinstance(value, meta_var):
            names[name] = value.value
        case ast.Name(name):
            names[name] = IRBuilder.name(name, value)


def _branch(node: ast.If, names: Names) -> None:
    condition = _value(node.test, names)
    if isinstance(condition, bool):
        _visit(node.body if condition else node.orelse, names)
        return
    with builder.If(condition):
        with builder.Then():
            _visit(node.body, {**names})
        if node.orelse:
            with builder.Else():
                _visit(node.orelse, {**names})


def _visit(statements: list[ast.stmt], names: Names) -> None:
    for node in statements:
        match node:
            case ast.For(target, loop, body):
                with _value(loop, names) as counter:
                    _assign(target, counter, inner := {**names})
                    _visit(body, inner)
            case ast.With([block], body):
                with _value(block.context_expr, names):
                    _visit(body, {**names})
            case ast.If():
                _branch(node, names)
            case ast.Assign([target], value):
                _assign(target, _value(value, names), names)
            case ast.AnnAssign(target, _, ast.expr() as value):
                _assign(target, builder.Bind(tvm.runtime.convert(_value(value, names))), names)
            case ast.Expr(call):  # What it calls adds its own statements.
                _value(call, names)
            case _:
                raise ValueError(f"An algorithm may not have this statement: {ast.unparse(node)}")


def body_of(source: str, ports: Names) -> tirx.Stmt:
    """Of the one function in `source`, which may call `ports`."""
    function: Any = ast.parse(source).body[0]
    with IRBuilder() as building, builder.prim_func(s_tir=True):
        _visit(function.body, {"T": T, **ports})
    return building.get().body
