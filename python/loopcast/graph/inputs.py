"""Values to run a model on: the user's, or generated ones."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tvm import relax

from loopcast.base.errors import InputError, gist, unknown_name
from loopcast.graph.bindings import bindings_of, operator_of, shape_of

Arrays = dict[str, np.ndarray]

_GATHERS = ("take", "gather_elements", "gather_nd")


def read_inputs(source: Any) -> Arrays:
    """From a .npz file, or a mapping of names to arrays."""
    if source is None or isinstance(source, Mapping):
        return {name: np.asarray(values) for name, values in (source or {}).items()}
    advice = "Write it with numpy.savez(FILE, NAME=array, ...)."
    try:
        with Path(source).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return {name: np.asarray(values) for name, values in arrays.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {source}: {gist(error)}. {advice}") from error


def _is_whole(value: Any) -> bool:
    return isinstance(value.ty, relax.TensorType) and "float" not in str(value.ty.dtype)


def _index_bounds(function: relax.Function) -> dict[str, int]:
    """For each input from which indices are computed, the smallest dimension that they index."""
    sources = {each: {str(each.name)} for each in function.params if _is_whole(each)}
    bounds: dict[str, int] = {}
    for variable, value in bindings_of(function):
        if operator_of(value) in _GATHERS and (shape := shape_of(value.args[0])):
            axis = getattr(value.attrs, "axis", None)
            size = min(shape) if axis is None else shape[int(axis)]
            for name in sources.get(value.args[1], ()):
                bounds[name] = min(bounds.get(name, size), size)
        if _is_whole(variable):
            used = (sources.get(each, set()) for each in relax.analysis.all_vars(value))
            sources[variable] = set().union(*used)
    return bounds


def _checked(name: str, values: np.ndarray, shape: list[int], dtype: str) -> np.ndarray:
    if [*values.shape] != shape:
        raise InputError(f"The input {name} has the shape {tuple(shape)}, not {values.shape}.")
    if values.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = values.astype(dtype)
        if "float" in dtype or np.array_equal(converted, values):
            return converted
    raise InputError(f"The input {name} is {dtype}, which cannot hold these {values.dtype} values.")


def complete_inputs(function: relax.Function, given: Arrays) -> list[np.ndarray]:
    """Generated indices are in range. Other integers are 1, which suits a mask or a divisor."""
    names = [str(each.name) for each in function.params]
    if stray := next((name for name in given if name not in names), None):
        raise unknown_name("input", stray, names)
    bounds, random, arrays = _index_bounds(function), np.random.default_rng(0), []
    for name, parameter in zip(names, function.params, strict=True):
        if (shape := shape_of(parameter)) is None:
            raise InputError(f"The input {name} is not a tensor of a known shape.")
        dtype = str(parameter.ty.dtype)
        if name in given:
            values = _checked(name, given[name], shape, dtype)
        elif "float" in dtype:
            values = random.uniform(-1, 1, shape)
        elif name in bounds and dtype != "bool":
            values = random.integers(0, min(bounds[name], np.iinfo(dtype).max), shape)
        else:
            values = np.ones(shape)
        arrays.append(np.asarray(values, dtype))
    return arrays
