"""Values for a kernel's symbolic sizes and scalar parameters."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, tirx

from loopcast.base.errors import InputError, unknown_name
from loopcast.base.settings import convert, require_at_least
from loopcast.workloads.sizes import Range, ranged_variable, size_or_range


def parse_values(texts: Iterable[str]) -> dict[str, str]:
    pairs = [item.partition("=") for text in texts for item in text.split(",")]
    values = {name.strip(): value for name, equals, value in pairs if equals}
    if len(values) != len(pairs):
        raise InputError("Give each --value once, as in --value rows=128 --value gain=0.5.")
    return values


def _is_buffer(parameter: Any) -> bool:
    return isinstance(parameter.ty, tirx.BufferType)


def unknowns(function: tirx.PrimFunc) -> dict[str, Any]:
    """The function's symbolic sizes, strides and scalar parameters, by name."""
    types = [each.ty for each in function.params if _is_buffer(each)]
    sizes = [size for each in types for size in (*each.shape, *each.strides)]
    found = [variable for size in sizes for variable in tirx.analysis.undefined_vars(size)]
    found += [each for each in function.params if isinstance(each.ty, tvm.ir.PrimType)]
    return {str(each.name): each for each in found}


def _constant(variable: Any, given: Any, is_size: bool) -> Any:
    name, dtype = str(variable.name), str(variable.ty.dtype)
    if "float" in dtype:
        number = convert(name, given, float)
        try:
            return tirx.const(number, dtype)
        except ValueError:
            raise InputError(f"'{name}' is of type {dtype}, which cannot hold {number}.") from None
    value = convert(name, {"true": 1, "false": 0}.get(str(given).strip().lower(), given), int)
    if is_size:
        require_at_least(0, **{name: value})
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= value <= high:
        raise InputError(f"'{name}' is of type {dtype}, which cannot hold {value}.")
    return tirx.const(value, dtype)


def _specialized(function: tirx.PrimFunc, constants: Mapping[Any, Any]) -> tirx.PrimFunc:
    """Puts the constants in. TVM specializes only parameters, so sizes are first made ones."""
    sizes = [each for each in constants if not any(map(each.same_as, function.params))]
    widened = tirx.PrimFunc([*function.params, *sizes], function.body, attrs=function.attrs)
    return widened.specialize(constants) if constants else function


@dataclasses.dataclass(frozen=True)
class Binding:
    """A function, and a constant for each of its unknowns."""

    function: tirx.PrimFunc
    constants: dict[Any, Any]

    @property
    def values(self) -> dict[str, float]:
        return {str(name.name): constant.value for name, constant in self.constants.items()}

    @property
    def scalars(self) -> list[tuple[int, float]]:
        """The arguments that are numbers, with their positions."""
        parameters = enumerate(self.function.params)
        return [(i, self.constants[each].value) for i, each in parameters if not _is_buffer(each)]

    @property
    def integers(self) -> dict[Any, Any]:
        """Only these can decide a loop's length or an index, and so whether a schedule is right."""
        return {k: v for k, v in self.constants.items() if isinstance(v, tirx.IntImm)}

    def fixing(self, constants: Mapping[Any, Any]) -> tvm.IRModule:
        return tvm.IRModule({"main": _specialized(self.function, constants)})

    def choosing(
        self, constants: Mapping[Any, Any], special: tirx.PrimFunc, general: tirx.PrimFunc
    ) -> tvm.IRModule:
        """A function like `general` that runs `special` when it is called with the constants."""
        if not constants:
            return tvm.IRModule({"main": special})
        special, names = s_tir.renew_defs(special), unknowns(general)
        given = [each for each in general.params if _is_buffer(each) or each not in constants]
        aliases = [
            tirx.DeclBuffer(own, data=other.data) if _is_buffer(own) else tirx.Bind(own, other)
            for own, other in zip(special.params, given, strict=True)
        ]
        is_special = tirx.all(*(tirx.EQ(names[str(k.name)], v) for k, v in constants.items()))
        # A loop of one pass or none, as TVM puts no GPU barrier under an `if`, even on the host.
        passes, body = tirx.Cast("int32", is_special), tirx.SeqStmt([*aliases, special.body])
        taken = tirx.For(tirx.Var("once", "int32"), 0, passes, tirx.ForKind.SERIAL, body)
        body = tirx.SeqStmt([taken, tirx.IfThenElse(tirx.Not(is_special), general.body, None)])
        root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
        return tvm.IRModule({"main": tirx.PrimFunc(general.params, root, attrs=special.attrs)})


def bind_values(module: tvm.IRModule, values: Mapping[str, Any]) -> Binding:
    function = module["main"]
    variables = unknowns(function)
    if not variables:
        raise InputError("--value is for symbolic sizes and scalar parameters, and there is none.")
    for name in values:
        if name not in variables:
            raise unknown_name("size or scalar", name, variables)
    if missing := [name for name in variables if name not in values]:
        raise InputError(f"Also give {' '.join(f'--value {name}=...' for name in missing)}.")
    constants = {
        each: _constant(each, values[name], not any(map(each.same_as, function.params)))
        for name, each in variables.items()
    }
    return Binding(function, constants)


def read_ranges(values: Mapping[str, Any]) -> dict[str, Any]:
    """A range is a pair of ends, or text such as 1..512."""
    return {
        name: size_or_range(each) if isinstance(each, list | tuple) or ".." in str(each) else each
        for name, each in values.items()
    }


def _dimensions(function: tirx.PrimFunc) -> set[Any]:
    """The variables in its buffers' shapes."""
    shapes = (each.ty.shape for each in function.params if _is_buffer(each))
    return {v for shape in shapes for size in shape for v in tirx.analysis.undefined_vars(size)}


def fixed_sizes(module: tvm.IRModule, values: Mapping[str, Any]) -> dict[str, int]:
    """Of the `values`, those that are no ranges, and are sizes or strides of buffers."""
    ends = {name: each.high for name, each in values.items() if isinstance(each, Range)}
    binding = bind_values(module, {**values, **ends})
    scalars = {*binding.function.params} - _dimensions(binding.function)
    sizes = {str(k.name): v.value for k, v in binding.constants.items() if k not in scalars}
    return {name: size for name, size in sizes.items() if name not in ends}


def with_ranges(module: tvm.IRModule, values: Mapping[str, Any]) -> tirx.PrimFunc:
    """With its fixed sizes put in, and the others' ranges marked. Its parameters all stay."""
    ranges = {name: each for name, each in values.items() if isinstance(each, Range)}
    function = module["main"]
    variables = unknowns(function)
    for name in ranges:
        if name in variables and variables[name] not in _dimensions(function):
            raise InputError(f"'{name}' is no dimension of a buffer, so it cannot have a range.")
    fixed = {
        variables[name]: tirx.const(size, str(variables[name].ty.dtype))
        for name, size in fixed_sizes(module, values).items()
    }
    special = _specialized(function, fixed)
    kept = iter(special.params)
    parameters = [each if each in fixed else next(kept) for each in function.params]
    renamed = {
        variables[name]: ranged_variable(name, limits, str(variables[name].ty.dtype))
        for name, limits in ranges.items()
    }
    whole = tirx.PrimFunc(parameters, special.body, attrs=special.attrs)
    return tvm_ffi.structural_map(whole, (tirx.Var, lambda each: renamed.get(each, each)))
