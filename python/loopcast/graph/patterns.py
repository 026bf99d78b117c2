"""What a kernel with ranges of sizes may be fused with, so that products can be cut into pieces."""

import tvm
from tvm import relax, tirx

from loopcast.lowering.nests import plain_nests, reduced_axes
from loopcast.lowering.pieces import cut_into_pieces, has_ranges

# TVM's patterns. An injective kernel joins others like it, but never a product's epilogue.
_INJECTIVE, _OPAQUE = 2, 8


def _pattern(function: tirx.PrimFunc) -> int:
    stock, nests = int(function.attrs["op_pattern"]), plain_nests(function)
    # TVM may define a size twice if it fuses a kernel that takes one as a number.
    takes_sizes = any(isinstance(each.ty, tvm.ir.PrimType) for each in function.params)
    if nests is None or takes_sizes:
        return _OPAQUE
    pieces = cut_into_pieces(function)
    if any(map(reduced_axes, nests.blocks)):
        # An epilogue would have to wait for the last piece of the sum.
        return _OPAQUE if pieces and any(each.is_summed for each in pieces.axes) else stock
    if pieces and stock < _INJECTIVE:
        return stock
    # Alone it is a view. Fused, it would divide each index by a size.
    return _OPAQUE if relax.analysis.has_reshape_pattern(function) else _INJECTIVE


def with_range_patterns(module: tvm.IRModule) -> tvm.IRModule:
    for name, function in module.functions_items():
        if isinstance(function, tirx.PrimFunc) and has_ranges(function):
            module[name] = function.with_attr("op_pattern", _pattern(function))
    return module
