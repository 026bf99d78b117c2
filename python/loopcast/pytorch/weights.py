"""Whether a tensor still has the values that were packed into a library.

A tensor's version counter misses writes through `.data` and NumPy, and reading all weights on each
call takes about as long as a model. So a snapshot shares the tensor's memory, copy-on-write:
PyTorch moves the tensor before it lets anything write, and an unchanged address proves unchanged
values. Where that cannot be relied on, the snapshot is a copy, and the bytes are compared.
"""

import contextlib
import ctypes

import torch

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
# Of a storage. Unlike `data_ptr`, it does not count as a write.
_address = torch._C._data_address
# A storage's own tensor, and its Python object.
_OWN_USES = 2


def _have_same_bytes(left: torch.Tensor, right: torch.Tensor) -> bool:
    pair = left.contiguous(), right.contiguous()
    starts = (_address(each) + each.storage_offset() * each.itemsize for each in pair)
    return left.nbytes == right.nbytes and not _memcmp(*starts, left.nbytes)


def _shared_snapshot(tensor: torch.Tensor) -> torch.Tensor | None:
    """Another holder of it or its storage may be an array, which writes behind PyTorch's back."""
    storage = tensor.untyped_storage()
    is_alone = tensor._use_count() == 1 and torch._C._storage_Use_Count(storage._cdata) <= _OWN_USES
    if is_alone and storage.resizable():
        with contextlib.suppress(RuntimeError):  # The memory is not PyTorch's own.
            return torch._lazy_clone(tensor.detach())
    return None


class Snapshot:
    """Of tensors of one type, shape and strides, which Dynamo's guards see to."""

    def __init__(self, tensor: torch.Tensor) -> None:
        shared = _shared_snapshot(tensor)
        self._keep(tensor.detach().clone() if shared is None else shared)

    def _keep(self, values: torch.Tensor) -> None:
        self._kept = values, _address(values), values.storage_offset()

    def holds_for(self, tensor: torch.Tensor) -> bool:
        values, address, offset = self._kept
        if _address(tensor) == address and tensor.storage_offset() == offset:
            return True
        if not _have_same_bytes(tensor, values):
            return False
        if (shared := _shared_snapshot(tensor)) is not None:
            self._keep(shared)
        return True
