"""The attributes that tell the search what lowering will do. src/tvm/read_buffer.c reads them."""

from collections.abc import Sequence

import tvm
from tvm import tirx

from loopcast.lowering.approximations import APPROXIMATE, can_approximate
from loopcast.lowering.inlining import limit_inlining, without_inlining_limit
from loopcast.lowering.strides import FREE_STRIDES

_CONSTANTS = "loopcast.constants"
# On the pieces of a kernel whose sizes are in ranges, so that one packed constant serves all.
SHARES_PACKING = "loopcast.shares_packing"


def marked(module: tvm.IRModule, approximate: bool, constants: Sequence[int] = ()) -> tvm.IRModule:
    """`constants` are the positions of the parameters whose values are known."""
    function = limit_inlining(module["main"])
    if approximate and can_approximate(function):
        function = function.with_attr(APPROXIMATE, 1)
    if constants:
        function = function.with_attr(_CONSTANTS, [*constants])
    return tvm.IRModule({"main": function})


def constant_places(function: tirx.PrimFunc) -> list[int]:
    return [*map(int, function.attrs.get(_CONSTANTS, ()))]


def has_constants(module: tvm.IRModule) -> bool:
    return any(_CONSTANTS in each.attrs for each in module.functions.values())


def unmarked(module: tvm.IRModule) -> tvm.IRModule:
    """As stock TVM knows it. A trace of the marked one replays on this too."""
    function: tirx.PrimFunc = without_inlining_limit(module["main"])
    for mark in (APPROXIMATE, _CONSTANTS, SHARES_PACKING, FREE_STRIDES):
        function = function.without_attr(mark)
    return tvm.IRModule({"main": function})
