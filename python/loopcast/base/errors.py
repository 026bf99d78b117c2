"""The ways in which a command fails, and how to catch failures without hiding our own bugs."""

import contextlib
import difflib
import functools
import importlib.util
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType

# TVM has no exception class of its own: its C++ and Python raise these built-in kinds. So does
# code that meets malformed data, and so do bugs. The kind alone never says which it was.
_AMBIGUOUS = (
    RuntimeError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AssertionError,
    AttributeError,
)


class InputError(ValueError):
    """The input is refused. The command exits with status 2."""


class ToolchainError(RuntimeError):
    """Nothing can be built or run here. The command exits with status 1."""


class VerificationError(RuntimeError):
    """The result is wrong, and so is not published. The command exits with status 1."""


class TvmError(RuntimeError):
    """TVM refused or failed. `__cause__` is what it raised."""


class DataError(ValueError):
    """Data from outside is malformed. `__cause__` is what reading it raised."""


@functools.cache
def _folders(package: str) -> tuple[str, ...]:
    spec = importlib.util.find_spec(package)
    return tuple(f"{folder}/" for folder in (spec and spec.submodule_search_locations) or ())


def _is_tvm_file(name: str) -> bool:
    """tvm-ffi adds the frames of C++ and Cython to a traceback, some with no known file."""
    is_python = name.endswith(".py") or (name.startswith("<") and name != "<unknown>")
    return not is_python or name.startswith(_folders("tvm") + _folders("tvm_ffi"))


def _only_forwards(name: str) -> bool:
    """Whether the file is tvm-ffi's plumbing, or the decorator that checks a primitive's types."""
    return name.endswith((".pxi", "/_type_checker.py")) or name.startswith(_folders("tvm_ffi"))


def _complains_of_call(error: BaseException) -> bool:
    """Whether the caller is at fault, given that the very function it called raised this."""
    if isinstance(error, TypeError) and hasattr(error, "__tvm_ffi_error__"):
        # C++ often leaves no frames. Its check of arguments names only an exported function.
        return bool(re.match(r"Mismatched .* when calling: `\w", str(error)))
    return isinstance(error, TypeError | AttributeError | LookupError)


def _is_from_tvm(error: BaseException) -> bool:
    """Judges by the frames below our innermost one, so a callback of ours counts as ours."""
    below: list[str] = []
    for frame, _ in traceback.walk_tb(error.__traceback__):
        name = frame.f_code.co_filename
        if name.startswith(_folders("loopcast")):
            below.clear()
        elif _is_tvm_file(name):
            below.append(name)
    is_entry = sum(not _only_forwards(name) for name in below) <= 1
    return bool(below) and not (is_entry and _complains_of_call(error))


@contextlib.contextmanager
def tvm_errors() -> Iterator[None]:
    """Turns what TVM raises into `TvmError`.

    InputError, ToolchainError, anything that our own code raised and a wrong call of TVM pass
    through. A RecursionError is converted wherever the stack ran out: the program is too deep.
    """
    try:
        yield
    except (InputError, ToolchainError, TvmError):
        raise
    except _AMBIGUOUS as error:
        if not (_is_from_tvm(error) or isinstance(error, RecursionError)):
            raise
        raise TvmError(str(error) or type(error).__name__) from error


def _cannot_be_from_data(error: BaseException) -> bool:
    if isinstance(error, AttributeError):  # Data decides no attribute of a module or of our types.
        is_ours = type(error.obj).__module__.startswith("loopcast.")
        return is_ours or isinstance(error.obj, ModuleType)
    return isinstance(error, AssertionError) and not _is_from_tvm(error)


@contextlib.contextmanager
def data_errors() -> Iterator[None]:
    """Turns what malformed data causes, in our code or in TVM's, into `DataError`.

    It is for code that takes apart a user's JSON, where a missing key or a wrong type is the
    data's fault. Keep the block small, and tell the user the error's text.
    """
    try:
        yield
    except (ToolchainError, DataError):
        raise
    except _AMBIGUOUS as error:
        if _cannot_be_from_data(error):
            raise
        raise DataError(str(error) or type(error).__name__) from error


def unknown_name(
    kind: str, name: str, known: Iterable[str], aliases: Mapping[str, str] | None = None
) -> InputError:
    """An error that offers the nearest right name, and lists them all."""
    names = list(known)
    meanings = {**(aliases or {}), **{each.lower(): each for each in names}}
    nearest = difflib.get_close_matches(str(name).lower(), meanings, n=1)
    advice = f" Did you mean '{meanings[nearest[0]]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{advice} Choose from: {', '.join(names)}.")


def gist(error: BaseException) -> str:
    """The end of an error's text, where TVM puts the cause, as one line."""
    return " ".join(str(error).split())[-400:] or type(error).__name__
