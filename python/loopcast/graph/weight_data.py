"""A CPU model's weights as read-only data of its library.

TVM would serialize them into the executable, which takes several copies of them to write and as
many to load. Here the assembler includes their files, and loading the library maps them.
"""

from pathlib import Path
from typing import Any, NamedTuple

import tvm
from tvm import relax

from loopcast.lowering.tensors import including, view_of

_GETTER = "loopcast_constant"
# What TVM's kernels assume of every tensor.
_ALIGNMENT = 64
# dlpack.h's DLTensor and tvm-ffi's TVMFFIAny, whose layouts are fixed. The function takes a
# constant's number, and gives a pointer to its DLTensor, which kernels accept as a tensor.
_SOURCE = """\
#include <stdint.h>
struct tensor {{
  const void *data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
}};
struct any {{ int32_t type_index; uint32_t padding; int64_t value; }};
enum {{ CPU = 1, DLTENSOR_POINTER = 7 }};
{declarations}
static struct tensor tensors[] = {{{tensors}}};
#ifdef __cplusplus
extern "C"
#endif
int __tvm_ffi_{getter}(void *self, const struct any *args, int32_t count, struct any *result) {{
  result->type_index = DLTENSOR_POINTER;
  result->padding = 0;
  result->value = (intptr_t)&tensors[args[0].value];
  return 0;
}}
"""


class Stored(NamedTuple):
    path: Path
    dtype: str
    shape: tuple[int, ...]


def store(tensor: tvm.runtime.Tensor, path: Path) -> Stored:
    path.write_bytes(view_of(tensor).reshape(-1).view("uint8").data)
    return Stored(path, str(tensor.dtype), tuple(tensor.shape))


class ConstantTable:
    """Those of one library."""

    def __init__(self) -> None:
        self._numbers: dict[Stored, int] = {}

    def lookup(self, constant: Stored) -> Any:
        """The Relax call that gives it."""
        number = self._numbers.setdefault(constant, len(self._numbers))
        kind = relax.TensorType(constant.shape, constant.dtype)
        return relax.call_pure_packed(_GETTER, tvm.tirx.const(number, "int64"), ty_args=kind)

    def write_sources(self, folder: Path) -> list[Path]:
        """For the compiler that links the library."""
        if not self._numbers:
            return []
        lines, declarations, tensors = [], [], []
        for each, number in self._numbers.items():
            name, dtype = f"{_GETTER}_{number}", tvm.DataType(each.dtype)
            lines += [*including(name, each.path, _ALIGNMENT), f".hidden {name}"]
            sizes = ", ".join(map(str, (*each.shape, 0)))
            declarations.append(f"extern const char {name}[];")
            declarations.append(f"static const int64_t shape_{number}[] = {{{sizes}}};")
            kind = f"{len(each.shape)}, {dtype.type_code}, {dtype.bits}, {dtype.lanes}"
            tensors.append(f"{{{name}, CPU, 0, {kind}, shape_{number}, 0, 0}}")
        parts = {"declarations": "\n".join(declarations), "tensors": ",\n".join(tensors)}
        (folder / "weights.s").write_text("\n".join([*lines, ""]))
        (folder / "constants.c").write_text(_SOURCE.format(getter=_GETTER, **parts))
        return [folder / "weights.s", folder / "constants.c"]
