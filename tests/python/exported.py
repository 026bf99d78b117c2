"""Calling exports, from Python and from programs in C."""

import ctypes
import subprocess

import numpy as np

OK, WRONG_ARGUMENT, WRONG_VALUE, WRONG_DEVICE = range(4)


class Export:
    """Its shared library. Arrays become pointers, and integers sizes."""

    def __init__(self, folder, name="net"):
        library = ctypes.CDLL(str(folder / f"lib{name}.so"))
        self._run, self.set_threads = library[f"{name}_run"], library[f"{name}_set_threads"]
        self._message, sized = library[f"{name}_error_message"], library[f"{name}_workspace_bytes"]
        self._message.restype, sized.restype = ctypes.c_char_p, ctypes.c_size_t
        self.workspace_bytes = sized()

    def __call__(self, *arguments):
        workspace = np.empty(self.workspace_bytes, "uint8")
        passed = [
            ctypes.c_void_p(each.ctypes.data)
            if isinstance(each, np.ndarray)
            else ctypes.c_int64(each)
            if isinstance(each, int)
            else each
            for each in [*arguments, workspace]
        ]
        return self._run(*passed)

    def message(self, status):
        return self._message(status).decode()


def misaligned(array):
    """A copy that has only its type's alignment."""
    room = np.empty(array.size + 64, array.dtype)
    start = (-room.ctypes.data % 64) // array.itemsize + 1
    room[start : start + array.size] = array.reshape(-1)
    return room[start : start + array.size].reshape(array.shape)


def output_of(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
