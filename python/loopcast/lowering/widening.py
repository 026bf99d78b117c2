"""A kernel that computes in a wide float type, and still takes and gives its narrow ones."""

import re
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.formats.modules import nodes_of

# The distance from 1 to the next number, by the family of a dtype.
NARROW_EPSILONS = {"float8": 2.0**-3, "bfloat16": 2.0**-7, "float16": 2.0**-10}

_NARROW_DTYPE = re.compile(r'("dtype":\s*")(?:b?float16|float8_\w+?)(x\d+)?"')


def narrow_epsilon(dtype: Any) -> float:
    """0 for any type but a narrow float."""
    return NARROW_EPSILONS.get(str(dtype).partition("_")[0], 0.0)


def _root(function: tirx.PrimFunc) -> Any:
    if isinstance(function.body, s_tir.SBlockRealize) and not function.body.block.iter_vars:
        return function.body.block
    return s_tir.SBlock([], [], [], "root", function.body)


def _only_names(function: tirx.PrimFunc, buffers: list[Any]) -> bool:
    """Whether their elements are only loaded and stored, and never taken for bits or bytes."""
    arguments = [each for call in nodes_of(function, tvm.ir.Call) for each in call.args]
    views = [
        each.source.source for b in nodes_of(function, s_tir.SBlock) for each in b.match_buffers
    ]
    return not set(buffers) & {each for each in arguments + views if isinstance(each, tvm.ir.Var)}


def _takes_bits(call: tvm.ir.Call) -> bool:
    """Such a call would mean something else for another type."""
    types = [each.ty for each in (call, *call.args) if isinstance(each, tvm.ir.Expr)]
    is_narrow = any(narrow_epsilon(getattr(each, "dtype", "")) for each in types)
    return is_narrow and bool(re.search("reinterpret|call_|address", getattr(call.op, "name", "")))


def _is_moved(value: Any, narrow: dict[Any, Any]) -> bool:
    """Whether it is a constant or an element of a narrow buffer, and so loses nothing in one."""
    if isinstance(value, tvm.ir.Call) and getattr(value.op, "name", "").endswith("if_then_else"):
        return all(_is_moved(each, narrow) for each in [*value.args][1:])
    is_load = isinstance(value, tvm.ir.TensorLoad) and value.source in narrow
    return is_load or isinstance(value, tirx.FloatImm)


def _copy(source: Any, target: Any, name: str) -> Any:
    extents = [*target.shape]
    loops = [tirx.Var(f"i{n}", each.ty.dtype) for n, each in enumerate(extents)]
    axes = [tirx.Var(f"v{n}", each.ty.dtype) for n, each in enumerate(extents)]
    value = tirx.Cast(target.dtype, tirx.BufferLoad(source, axes))
    point = [tvm.ir.Range.from_min_extent(each, tirx.const(1, each.ty.dtype)) for each in axes]
    domains = [tvm.ir.Range(tirx.const(0, each.ty.dtype), each) for each in extents]
    block = s_tir.SBlock(
        [tirx.IterVar(*pair, tirx.IterVar.DataPar) for pair in zip(domains, axes, strict=True)],
        [tirx.BufferRegion(source, point)],
        [tirx.BufferRegion(target, point)],
        name,
        tirx.BufferStore(target, value, axes),
    )
    body = s_tir.SBlockRealize(loops, True, block)
    for loop, domain in reversed([*zip(loops, domains, strict=True)]):
        body = tirx.For(loop, domain.min, domain.extent, tirx.ForKind.SERIAL, body)
    return body


def _narrowed(value: Any, dtype: str) -> Any:
    """A value that is only moved keeps no casts, so that a GPU can copy it asynchronously."""
    if isinstance(value, tvm.ir.Call) and getattr(value.op, "name", "").endswith("if_then_else"):
        condition, *arms = value.args
        return tirx.if_then_else(condition, *(_narrowed(each, dtype) for each in arms))
    if isinstance(value, tirx.Cast) and str(value.value.ty.dtype) == dtype:
        return value.value
    is_zero = isinstance(value, tirx.FloatImm) and value.value == 0
    return tirx.FloatImm(dtype, value.value) if is_zero else tirx.Cast(dtype, value)


def _through(body: Any, narrow: dict[Any, Any]) -> Any:
    """With each buffer among the keys replaced by its narrow one, and casts around its elements."""

    def load(node: Any) -> Any:
        if node.source not in narrow:
            return node
        return tirx.Cast(node.ty.dtype, tirx.BufferLoad(narrow[node.source], node.indices))

    def store(node: Any) -> Any:
        if (buffer := narrow.get(node.buffer)) is None:
            return node
        dtype = str(buffer.dtype) + re.sub(r"^float\d+", "", str(node.value.ty.dtype))
        return tirx.BufferStore(buffer, _narrowed(node.value, dtype), node.indices)

    def region(node: Any) -> Any:
        return tirx.BufferRegion(narrow.get(node.source, node.source), node.region)

    kinds = [(tvm.ir.TensorLoad, load), (tirx.BufferStore, store), (tvm.ir.TensorRegion, region)]
    return tvm_ffi.structural_map(body, kinds)


def _from_wide_extremes(body: Any, narrow_dtypes: set[str]) -> Any:
    """TVM shares a maximum among threads only if it starts from its own type's lowest value."""
    extremes = {tirx.max_value(each).value for each in narrow_dtypes}

    def block(node: Any) -> Any:
        init = node.init
        start = init.value if isinstance(init, tirx.BufferStore) else None
        if not (isinstance(start, tirx.FloatImm) and abs(start.value) in extremes):
            return node
        update = getattr(node.body, "value", None)
        if not isinstance(update, tirx.Min if start.value > 0 else tirx.Max):
            return node
        extreme = (tirx.max_value if start.value > 0 else tirx.min_value)(str(start.ty.dtype))
        store = tirx.BufferStore(init.buffer, extreme, init.indices)
        return tvm_ffi.structural_map(
            node, [(tirx.BufferStore, lambda s: store if s.same_as(init) else s)]
        )

    return tvm_ffi.structural_map(body, [(s_tir.SBlock, block)])


def _starts_afresh(body: Any, buffer: Any) -> bool:
    """Whether its first use is a plain reduction into all of it, so that no old value counts."""
    statements = body.seq if isinstance(body, tirx.SeqStmt) else [body]
    first = next(each for each in statements if buffer in set(nodes_of(each, tvm.ir.Var)))
    extents = {}
    while isinstance(first, tirx.For):
        if isinstance(first.min, tirx.IntImm) and first.min.value == 0 and first.step is None:
            extents[first.loop_var] = str(first.extent)
        first = first.body
    if not isinstance(first, s_tir.SBlockRealize) or not isinstance(first.predicate, tirx.IntImm):
        return False
    init = first.block.init
    if not (first.predicate.value and isinstance(init, tirx.BufferStore)):
        return False
    loops = dict(zip((each.var for each in first.block.iter_vars), first.iter_values, strict=True))
    used = [loops.get(each) for each in init.indices]
    is_whole = [extents.get(each) for each in used] == [*map(str, buffer.shape)]
    is_constant = isinstance(init.value, tirx.FloatImm)
    return init.buffer.same_as(buffer) and is_constant and is_whole and len({*used}) == len(used)


def has_narrow_sums(function: tirx.PrimFunc) -> bool:
    """Whether it adds up, or in any other way accumulates, in a narrow float."""
    for store in nodes_of(function, tirx.BufferStore):
        is_exact = isinstance(store.value, tirx.Max | tirx.Min)
        if narrow_epsilon(store.buffer.dtype) and not is_exact:
            loads = nodes_of(store.value, tvm.ir.TensorLoad)
            if any(each.source.same_as(store.buffer) for each in loads):
                return True
    return False


def widened(function: tirx.PrimFunc, as_reference: bool = False) -> tirx.PrimFunc | None:
    """It rounds once, when it stores a result. None if it depends on a narrow float's bits.

    It computes in float32. A reference computes in float64, and takes no short cut.
    """
    dtype = "float64" if as_reference else "float32"
    own = [*function.params, *_root(function).alloc_buffers]
    is_narrow = [narrow_epsilon(getattr(each.ty, "dtype", "")) > 0 for each in own]
    buffers = [b for b, n in zip(own, is_narrow, strict=True) if n and hasattr(b.ty, "shape")]
    if any(map(_takes_bits, nodes_of(function, tvm.ir.Call))) or not _only_names(function, buffers):
        return None
    # Every expression carries its type, and the serialized form is where all of them are at hand.
    wide = tvm.ir.load_json(_NARROW_DTYPE.sub(rf'\1{dtype}\2"', tvm.ir.save_json(function)))
    root = _root(wide)
    stores = nodes_of(root.body, tirx.BufferStore)
    loaded = {each.source for each in nodes_of(root.body, tvm.ir.TensorLoad)}
    narrow: dict[Any, Any] = {}
    kept, scratch, before, after = [], [], [], []
    for place, (old, new) in enumerate(zip(own, [*wide.params, *root.alloc_buffers], strict=True)):
        kept.append(new)
        if not is_narrow[place]:
            continue
        if not hasattr(old.ty, "shape"):
            kept[-1] = tirx.Var(old.name, old.ty.dtype)
            before.append(tirx.Bind(new, tirx.Cast(dtype, kept[-1])))
            continue
        layout = {"strides": new.strides, "elem_offset": new.elem_offset, "scope": new.scope()}
        twin = tirx.decl_buffer(new.shape, old.dtype, old.name, **layout)
        values = [each.value for each in stores if each.buffer.same_as(new)]
        is_parameter = place < len(function.params)
        if is_parameter and values and new in loaded:  # Its sums need a wide buffer of their own.
            scratch.append(new)
            if as_reference or not _starts_afresh(root.body, new):
                before.append(_copy(twin, new, f"{old.name}_widened"))
            after.append(_copy(new, twin, f"{old.name}_rounded"))
            kept[-1] = twin
        elif is_parameter or all(_is_moved(each, narrow) for each in values):
            kept[-1] = narrow[new] = twin
    dtypes = set() if as_reference else {str(each.dtype) for each in buffers}
    body = _through(_from_wide_extremes(root.body, dtypes), narrow)
    statements = [*before, *(body.seq if isinstance(body, tirx.SeqStmt) else [body]), *after]
    parameters, allocated = kept[: len(function.params)], kept[len(function.params) :] + scratch
    body = tirx.SeqStmt(statements) if statements[1:] else statements[0]
    root = s_tir.SBlock([], [], [], "root", body, None, allocated, annotations=root.annotations)
    return tirx.PrimFunc(parameters, s_tir.SBlockRealize([], True, root), attrs=function.attrs)
