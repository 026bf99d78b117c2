"""A float's nearest integer in one instruction."""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx


def _fused(cast: Any) -> Any:
    call = cast.value
    is_rounded = isinstance(call, tvm.ir.Call) and getattr(call.op, "name", "") == "tirx.round"
    dtypes = [str(each.ty.dtype).partition("x")[0] for each in (call, cast)]
    if not is_rounded or dtypes != ["float32", "int32"]:
        return cast
    return tirx.Cast(
        cast.ty.dtype, tirx.call_llvm_pure_intrin(call.ty.dtype, "llvm.rint", *call.args)
    )


@tirx.transform.prim_func_pass(opt_level=0)
def with_fused_rounding(function: tirx.PrimFunc, *_: Any) -> tirx.PrimFunc:
    """TVM rounds by `nearbyint`. LLVM joins only its twin `rint` with a cast, into `cvtps2dq`."""
    return tvm_ffi.structural_map(function, (tirx.Cast, _fused))
