"""The built-in operators' parameters, and their spelling: `gemm:m=768,dtype=float16`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from loopcast.base.errors import InputError, unknown_name
from loopcast.base.settings import convert, normal_key, require_at_least

_FLOATS = ("float32", "float16", "bfloat16", "float64")
_DTYPES = (*_FLOATS, "int8", "uint8", "int16", "int32", "int64")
_FLOAT_ONLY = {"layernorm", "rmsnorm", "softmax", "pool2d", "attention", "bottleneck"}

# An integer is a size's default. A tuple lists a choice's values, the default first.
_EPILOGUE = {"epilogue": ("none", "relu", "bias", "bias_relu", "bias_gelu")}
_CONTRACTION = {**_EPILOGUE, "weight_dtype": ("same", *_DTYPES), "out_dtype": ("same", *_DTYPES)}
_MATRICES = {"layout": ("nn", "nt", "tn", "tt"), **_CONTRACTION}
_WINDOW = {"stride": 1, "dilation": 1, "batch": 1}
_IMAGE = {**_WINDOW, "layout": ("nchw", "nhwc")}
_CONVOLUTION = {**_IMAGE, "groups": 1, **_CONTRACTION}
OPERATORS: dict[str, dict[str, Any]] = {
    "vecadd": {"n": 1048576},
    "gemm": {"m": 768, "n": 1024, "k": 512, **_MATRICES},
    "gemv": {"m": 1024, "k": 1024, **_CONTRACTION},
    "bmm": {"batch": 8, "size": 96, **_MATRICES},
    "conv1d": {"in": 64, "out": 64, "length": 256, "kernel": 3, **_CONVOLUTION},
    "conv2d": {"in": 96, "out": 128, "side": 28, "kernel": 1, **_CONVOLUTION},
    "conv3d": {"in": 8, "out": 16, "side": 12, "kernel": 3, **_CONVOLUTION},
    "conv2d_transpose": {"in": 32, "out": 16, "side": 14, "kernel": 3, "stride": 2, "batch": 1},
    "depthwise": {"channels": 96, "side": 28, "kernel": 3, **_IMAGE, **_CONTRACTION},
    "pool2d": {"channels": 64, "side": 56, "kernel": 3, **_IMAGE, "kind": ("max", "avg")},
    "layernorm": {"rows": 192, "width": 768},
    "rmsnorm": {"rows": 192, "width": 768},
    "softmax": {"rows": 384, "width": 896},
    "attention": {"heads": 8, "queries": 160, "keys": 160, "width": 64},
    "bottleneck": {
        "in": 24,
        "channels": 96,
        "out": 24,
        "side": 40,
        "kernel": 3,
        "stride": 1,
        "batch": 1,
    },
    "reduce": {"rows": 256, "width": 1024, "over": ("width", "rows"), "kind": ("sum", "max")},
    "transpose": {"rows": 512, "width": 512},
}


def _parameters(operator: str) -> dict[str, Any]:
    return {**OPERATORS[operator], "dtype": _FLOATS if operator in _FLOAT_ONLY else _DTYPES}


@dataclasses.dataclass(frozen=True)
class Spec:
    """An operator with a value for each of its parameters."""

    operator: str
    values: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def __str__(self) -> str:
        """One spelling for each workload: every size, and the options that were changed."""
        shown = [
            f"{name}={self[name]}"
            for name, default in _parameters(self.operator).items()
            if self[name] != (default[0] if isinstance(default, tuple) else 1)
            or (isinstance(default, int) and default != 1)
        ]
        return f"{self.operator}:{','.join(shown)}"


def make_spec(operator: str, overrides: Mapping[str, Any]) -> Spec:
    operator = normal_key(operator)
    if operator not in OPERATORS:
        raise unknown_name("operator", operator, OPERATORS)
    parameters = _parameters(operator)
    for name in overrides:
        if name not in parameters:
            raise unknown_name(f"{operator} parameter", name, parameters)
    values = {}
    for name, default in parameters.items():
        if isinstance(default, tuple):
            values[name] = convert(name, overrides.get(name, default[0]), str).lower()
            if values[name] not in default:
                raise unknown_name(f"{operator} {name}", values[name], default)
        else:
            values[name] = convert(name, overrides.get(name, default), int)
            require_at_least(1, **{name: values[name]})
    if "groups" in values and (values["in"] % values["groups"] or values["out"] % values["groups"]):
        raise InputError(f"'groups' must divide both 'in' and 'out' of {operator}.")
    return Spec(operator, values)


def split_spec(text: str) -> tuple[str, dict[str, str]]:
    """The operator's name, and the values that the text gives."""
    operator, _, rest = text.partition(":")
    overrides: dict[str, str] = {}
    for item in filter(str.strip, rest.split(",")):
        name, equals, value = item.partition("=")
        if not equals or normal_key(name) in overrides:
            raise InputError(
                f"Cannot read '{item.strip()}' in '{text}'. Give each parameter once, "
                "with no thousands separators, as in gemm:m=768,n=1024,k=512."
            )
        overrides[normal_key(name)] = value
    return operator, overrides


def parse_spec(text: str) -> Spec:
    return make_spec(*split_spec(text))
