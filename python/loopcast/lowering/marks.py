"""The attributes that tell the search what lowering will do. src/tvm/read_buffer.c reads them."""

from collections.abc import Sequence

import tvm
from tvm import tirx

from loopcast.lowering.approximations import APPROXIMATE, can_approximate
from loopcast.lowering.inlining import limit_inlining, without_inlining_limit

_CONSTANTS = "loopcast.constants"


def marked(module: tvm.IRModule, approximate: bool, constants: Sequence[int] = ()) -> tvm.IRModule:
    """`constants` are the positions of the parameters whose values are known."""
    function = limit_inlining(module["main"])
    if approximate and can_approximate(function):
        function = function.with_attr(APPROXIMATE, 1)
    if constants:
        function = function.with_attr(_CONSTANTS, [*constants])
    return tvm.IRModule({"main": function})


def unmarked(module: tvm.IRModule) -> tvm.IRModule:
    """As stock TVM knows it. A trace of the marked one replays on this too."""
    function: tirx.PrimFunc = without_inlining_limit(module["main"])
    return tvm.IRModule({"main": function.without_attr(APPROXIMATE).without_attr(_CONSTANTS)})
