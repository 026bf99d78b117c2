"""The table that says what the keys of an Ansor log stand for. docs/training.md describes it."""

import csv
import dataclasses
import io
import json
from pathlib import Path
from typing import Any

from tvm import te, tirx

from loopcast.base.errors import InputError, TvmError, gist, tvm_errors, unknown_name
from loopcast.base.files import read_text
from loopcast.base.settings import convert, normal_key
from loopcast.workloads.workload import Workload, load_workload

_REQUIRED = ["workload_key", "operator", "a_shape", "b_shape", "out_shape"]
_DEFAULTS = {"stride": "1", "padding": "0", "dtype": "float32", "fused_epilogue": "none"}
# Operator: the rank of each operand, and the one layout that we know.
_OPERATORS = {
    "matmul": (2, "MK,KN->MN"),
    "batch_matmul": (3, "BMK,BKN->BMN"),
    "conv1d": (3, "NCW,OIW->NCW"),
    "conv2d": (4, "NCHW,OIHW->NCHW"),
    "conv3d": (5, "NCDHW,OIDHW->NCDHW"),
    "depthwise_conv2d": (4, "NCHW,OIHW->NCHW"),
}
_EPILOGUES = ["none", "add", "add_relu"]


@dataclasses.dataclass(frozen=True)
class Definition:
    """`tensors` are Ansor's stages: in topological order, inputs included."""

    workload: Workload
    tensors: list[te.Tensor]


def normal_workload_key(key: str) -> str:
    try:
        return json.dumps(json.loads(key))
    except json.JSONDecodeError:
        raise InputError(f"'workload_key' must be JSON, as in the log, and not {key}") from None


def _matmul(a: te.Tensor, b: te.Tensor, name: str) -> list[te.Tensor]:
    if [*map(int, a.shape[:-2]), int(a.shape[-1])] != [*map(int, b.shape[:-1])]:
        raise InputError("the operands' shapes do not fit each other")
    k = te.reduce_axis((0, a.shape[-1]), "k")
    shape = [*a.shape[:-1], b.shape[-1]]
    out = te.compute(shape, lambda *at: te.sum(a(*at[:-1], k) * b(*at[:-2], k, at[-1]), k), name)
    return [a, b, out]


def _convolution(a: te.Tensor, b: te.Tensor, name: str, stride: int, pad: int) -> list[te.Tensor]:
    batch, channels, *sides = map(int, a.shape)
    filters, depth, *kernel = map(int, b.shape)
    is_depthwise = name.startswith("depthwise")
    if (filters, depth) != ((channels, 1) if is_depthwise else (filters, channels)):
        raise InputError("the operands' shapes do not fit each other")

    def padding(*at: Any) -> Any:
        inside = [te.all(p >= pad, p < side + pad) for p, side in zip(at[2:], sides, strict=True)]
        value = a(*at[:2], *(place - pad for place in at[2:]))
        return te.if_then_else(te.all(*inside), value, tirx.const(0, a.dtype)) if pad else value

    # Ansor numbers this stage even where it pads nothing.
    padded = te.compute([batch, channels, *(side + 2 * pad for side in sides)], padding, "pad")
    within = [] if is_depthwise else [te.reduce_axis((0, channels), "rc")]
    taps = [te.reduce_axis((0, size), f"r{i}") for i, size in enumerate(kernel)]

    def element(*at: Any) -> Any:
        under = [place * stride + tap for place, tap in zip(at[2:], taps, strict=True)]
        pixel = padded(at[0], *(within or [at[1]]), *under)
        return te.sum(pixel * b(at[1], *(within or [0]), *taps), [*within, *taps])

    outs = [(side + 2 * pad - size) // stride + 1 for side, size in zip(sides, kernel, strict=True)]
    return [a, padded, b, te.compute([batch, filters, *outs], element, name)]


def _shape(row: dict[str, str], column: str, rank: int) -> list[int]:
    shape = convert(column, row[column].split("x"), list[int])
    if len(shape) != rank or min(shape) < 1:
        raise InputError(f"'{column}' must be {rank} positive sizes joined by x, not {row[column]}")
    return shape


def _define(row: dict[str, str]) -> Definition:
    operator, dtype, epilogue = row["operator"], row["dtype"], row["fused_epilogue"]
    if operator not in _OPERATORS:
        raise unknown_name("operator", operator, _OPERATORS)
    if epilogue not in _EPILOGUES:
        raise unknown_name("fused_epilogue", epilogue, _EPILOGUES)
    rank, layout = _OPERATORS[operator]
    if row.get("layout", layout).replace(" ", "").upper() != layout:
        raise InputError(f"the layout of {operator} must be {layout}")
    a, b = (te.placeholder(_shape(row, f"{name}_shape", rank), dtype, name) for name in "ab")
    stride, pad = (convert(name, row[name], int) for name in ("stride", "padding"))
    if stride < 1 or pad < 0:
        raise InputError("the stride must be positive, and the padding not negative")
    is_matmul = operator.endswith("matmul")
    tensors = _matmul(a, b, operator) if is_matmul else _convolution(a, b, operator, stride, pad)
    out = tensors[-1]
    if [*map(int, out.shape)] != _shape(row, "out_shape", rank):
        raise InputError(f"the other columns give an output of {[*map(int, out.shape)]}")
    if epilogue != "none":
        addend = te.placeholder(out.shape, dtype, "addend")
        total = te.compute(out.shape, lambda *at: out[at] + addend[at], "add")
        tensors += [addend, total]
    if epilogue == "add_relu":
        zero = tirx.const(0, dtype)
        tensors.append(te.compute(out.shape, lambda *at: te.max(total[at], zero), "relu"))
    inputs = [each for each in tensors if isinstance(each.op, te.PlaceholderOp)]
    module = load_workload(te.create_prim_func([*inputs, tensors[-1]])).module
    name = f"{operator}:{row['a_shape']}_{row['b_shape']}_s{stride}p{pad}_{dtype}"
    return Definition(Workload(f"{name}_{epilogue}".removesuffix("_none"), module), tensors)


def read_definitions(path: Path) -> dict[str, Definition]:
    """By workload key."""
    reader = csv.reader(io.StringIO(read_text(path)), delimiter="\t")
    lines = (cells for cells in reader if "".join(cells).strip())
    header = [normal_key(name) for name in next(lines, [])]
    if missing := [name for name in _REQUIRED if name not in header]:
        raise InputError(f"{path} needs tab-separated columns named {', '.join(missing)}.")
    definitions: dict[str, Definition] = {}
    for cells in lines:
        given = {name: cell.strip() for name, cell in zip(header, cells, strict=False)}
        row = _DEFAULTS | {name: cell.lower() for name, cell in given.items() if cell}
        try:
            with tvm_errors():
                if missing := [name for name in _REQUIRED if name not in row]:
                    raise InputError(f"'{missing[0]}' is empty")
                key, definition = normal_workload_key(given["workload_key"]), _define(row)
                if (
                    definitions.setdefault(key, definition).workload.name
                    != definition.workload.name
                ):
                    raise InputError("an earlier line gives its key another meaning")
        except (TvmError, InputError) as error:
            raise InputError(f"{path}, line {reader.line_num}: {gist(error)}") from error
    return definitions
