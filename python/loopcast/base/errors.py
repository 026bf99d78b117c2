"""The two ways in which a command fails."""

import difflib
from collections.abc import Iterable, Mapping

# What TVM raises, from C++ and from Python.
TVM_ERRORS = (RuntimeError, ValueError, TypeError, LookupError, AssertionError, AttributeError)


class InputError(ValueError):
    """The input is refused. The command exits with status 2."""


class ToolchainError(RuntimeError):
    """Nothing can be built or run here. The command exits with status 1."""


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
