"""An export's header, and how its parameters are spelled in C."""

import itertools
import re
from collections.abc import Iterable, Iterator

from loopcast.base.errors import InputError
from loopcast.exporting.interface import Interface
from loopcast.loading.arguments import Argument

MARK = "// Written by `loopcast export`"
# In the order of lc_run_status.
STATUSES = {
    "OK": "",
    "WRONG_ARGUMENT": "A size is out of range, or a pointer is null, misaligned or overlapping.",
    "WRONG_VALUE": "An input holds an index or a divisor that the model does not allow.",
    "WRONG_DEVICE": "This CPU or GPU lacks instructions that the library was tuned for.",
    "NO_MEMORY": "",
    "FAILED": "Anything else.",
}
_RESERVED = """
alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class compl
complex concept const consteval constexpr constinit const_cast continue co_await co_return co_yield
decltype default delete do double dynamic_cast else enum errno explicit export extern false float
for friend goto if imaginary inline int linux long mutable namespace new noexcept noreturn not
not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
restrict return short signed sizeof static static_assert static_cast stderr stdin stdout stream
struct switch template this thread_local throw true try typedef typeid typename typeof union unix
unsigned using virtual void volatile while workspace xor xor_eq
"""
_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}
_WIDTH = 100


def require_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(
            f"The name {name!r} starts the names of C functions, so it must be a letter and then "
            "letters, digits or underscores."
        )
    if name in ("c", "m", "pthread", "gcc") or re.match(r"lc(_|$)", name, re.IGNORECASE):
        raise InputError(f"The name '{name}' is that of a library which an export itself needs.")


def _identifiers(names: Iterable[str]) -> list[str]:
    """In lower case, which macros are not. Each differs from those before it."""
    chosen: list[str] = []
    for name in names:
        stem = "_".join(re.findall(r"[a-z0-9]+", name.lower()))
        stem = stem if stem[:1].isalpha() else f"x{stem}"
        stem += "_" * (stem in _RESERVED.split() or stem.endswith("_t"))
        tries = (f"{stem}_{n}" if n > 1 else stem for n in itertools.count(1))
        chosen.append(next(each for each in tries if each not in chosen))
    return chosen


def c_type(operand: Argument) -> str:
    """With what goes between it and a name. C has no types for narrow floats."""
    dtype = str(operand.dtype)
    plain = f"{dtype}_t" if re.fullmatch(r"u?int(8|16|32|64)", dtype) else _TYPES.get(dtype)
    if operand.shape is None:
        return f"{plain or 'float'} "
    if not (plain or re.fullmatch(r"b?float(16|8_\w+)", dtype)):
        raise InputError(f"'{_plain(operand.name)}' is of type {_plain(dtype)}, which C lacks.")
    return f"{'const ' * (operand.use == 'input')}{plain or 'void'} *"


def _plain(text: str) -> str:
    """For a comment. Names come from users' files."""
    return re.sub(r"[^ -~]|[\\?]", "_", text)


def _names(interface: Interface) -> tuple[list[str], dict[str, str]]:
    """Of the parameters before the sizes, and of the sizes."""
    given = [interface.operands[place].name for place in interface.order]
    names = _identifiers([*given, *interface.sizes])
    return names[: len(given)], dict(zip(interface.sizes, names[len(given) :], strict=True))


def _parameters(interface: Interface) -> list[str]:
    names, sizes = _names(interface)
    types = [c_type(interface.operands[place]) for place in interface.order]
    return [*map(str.__add__, types, names), *(f"int64_t {each}" for each in sizes.values())]


def declaration(name: str, interface: Interface, last: Iterable[str] = ()) -> str:
    lines = [start := f"int {name}_run("]
    for each in [*_parameters(interface), "void *workspace", *last]:
        if lines[-1] != start and len(lines[-1]) + len(each) >= _WIDTH:
            lines[-1:] = lines[-1].rstrip(), " " * len(start)
        lines[-1] += f"{each}, "
    return "\n".join(lines).removesuffix(", ") + ");"


def _described(interface: Interface) -> Iterator[str]:
    names, sizes = _names(interface)
    width = max(map(len, [*names, *sizes.values()]), default=0)
    for name, place in zip(names, interface.order, strict=True):
        each = interface.operands[place]
        shape = ", ".join(formula.in_c(sizes) for formula in interface.formulas(each))
        kind = f"{each.dtype}[{shape}]" if each.shape is not None else each.dtype
        own = f", '{each.name}'" if each.name != name else ""
        yield _plain(f"//   {name:<{width}}  {each.use:<7}  {kind}{own}")
    for name, limits in interface.sizes.items():
        yield f"//   {sizes[name]:<{width}}  size     {limits}"


def _counts(prefix: str, interface: Interface) -> Iterator[str]:
    sizes = _names(interface)[1]
    taken = f"({', '.join(sizes.values())})" if sizes else ""
    spellings = {name: f"(int64_t)({each})" for name, each in sizes.items()}
    tensors = [interface.operands[place] for place in interface.order]
    for word, is_input in (("INPUT", True), ("OUTPUT", False)):
        own = [e for e in tensors if e.shape is not None and (e.use == "input") == is_input]
        for number, each in enumerate(own):
            factors = ["(size_t)1", *(f.in_c(spellings) for f in interface.formulas(each))]
            product = " * ".join(factors).replace("(size_t)1 * ", "(size_t)", 1)
            yield f"#define {prefix}_{word}_{number}_COUNT{taken} ({product})"


def header(name: str, interface: Interface, about: str, functions: str, types: str = "") -> str:
    """`functions` follow the list of the parameters."""
    prefix = name.upper()
    statuses = (f"  {prefix}_{key},{text and '  // ' + text}" for key, text in STATUSES.items())
    lines = [
        f"{MARK}, from {_plain(interface.workload)}.",
        f"// {_plain(about)}",
        f"#ifndef {prefix}_LOOPCAST_H\n#define {prefix}_LOOPCAST_H\n",
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        *[types + "enum {", *statuses, "};\n"],
        "// The elements of each tensor, in the order of the parameters.",
        *_counts(prefix, interface),
        "\n// Tensors are dense and row-major:",
        *_described(interface),
        functions,
        "// What this thread's last failure with this status was, or else what the status means.",
        "// The text lasts until the thread's next call of this library.",
        f"const char *{name}_error_message(int status);\n",
        "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
    ]
    return "\n".join(lines)
