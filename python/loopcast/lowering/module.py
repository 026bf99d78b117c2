"""A candidate as it is built."""

import tvm
from tvm import tirx

from loopcast.lowering.approximations import expand_approximations
from loopcast.lowering.prefetching import with_prefetching
from loopcast.lowering.prepacking import split_packing
from loopcast.lowering.strides import with_free_strides


def packing_symbol(symbol: str) -> str:
    return f"{symbol}_pack"


def as_entry(function: tirx.PrimFunc, symbol: str) -> tirx.PrimFunc:
    return function.with_attr("global_symbol", symbol).with_attr("tirx.is_entry_func", True)


def lowered(module: tvm.IRModule, symbol: str = "main") -> tvm.IRModule:
    """Its `main` is named `symbol`, so that many kernels' objects can be linked together.

    A library of it alone still answers to `main`, as that is TVM's name for the entry function.
    If it takes a packed constant, the function `packing_symbol(symbol)` makes that.
    """
    functions = {name.name_hint: function for name, function in module.functions.items()}
    if not isinstance(main := functions.pop("main", None), tirx.PrimFunc):
        return module
    main = with_free_strides(expand_approximations(main))
    if packing := split_packing(main):
        main, name = with_prefetching(packing.kernel, packing.position), packing_symbol(symbol)
        functions[name] = packing.pack.with_attr("global_symbol", name)
    if symbol != "main":
        main = as_entry(main, symbol)
    return tvm.IRModule({symbol: main, **functions}, module.attrs)
