"""A candidate as it is built."""

import tvm
from tvm import tirx

from loopcast.lowering.approximations import expand_approximations
from loopcast.lowering.prepacking import split_packing


def lowered(module: tvm.IRModule) -> tvm.IRModule:
    """If `main` takes a packed constant, a function `pack` makes that."""
    functions = {name.name_hint: function for name, function in module.functions.items()}
    if not isinstance(main := functions.get("main"), tirx.PrimFunc):
        return module
    functions["main"] = main = expand_approximations(main)
    if packing := split_packing(main):
        functions["main"] = packing.kernel
        functions["pack"] = packing.pack.with_attr("global_symbol", "pack")
    return tvm.IRModule(functions, module.attrs)
