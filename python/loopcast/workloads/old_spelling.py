"""What a script for an older TVM has to change."""

import re

# A pattern that finds it, how it was written, and how it is now.
_RENAMES = [
    (r"tvm\.script import .*\btir\b|tvm\.script\.tir\b", "tvm.script.tir", "tvm.script.tirx"),
    (r"\bT\.prim_func\b(?!\([^)]*s_tir)", "@T.prim_func", "@T.prim_func(s_tir=True)"),
    (r"\bT\.block\(", "T.block", "T.sblock"),
    (r"\bT\.block_attr\(", "T.block_attr", "T.sblock_attr"),
    (r"\bT\.alloc_buffer\(", "T.alloc_buffer", "T.sblock_alloc_buffer"),
    (r"\bT\.Buffer\[", "T.Buffer[shape, dtype]", "T.Buffer(shape, dtype)"),
    (r"""["']tir\.noalias""", '"tir.noalias"', '"tirx.noalias"'),
    (r"\btir\.Schedule\b", "tvm.tir.Schedule", "tvm.s_tir.Schedule"),
    (r"\btvm\.tir\b(?!\.Schedule)|from tvm import .*\btir\b", "tvm.tir", "tvm.tirx"),
    (
        r"tvm(\.| import .*)(?<!s_tir\.)meta_schedule",
        "tvm.meta_schedule",
        "tvm.s_tir.meta_schedule",
    ),
    (r"\.get_block\(", "sch.get_block", "sch.get_sblock"),
    (r"\btvm\.nd\.array\b", "tvm.nd.array", "tvm.runtime.tensor"),
]


def renames_in(script: str) -> list[str]:
    """A hint for each old spelling in the script, as lines of an error message."""
    found = [
        f"  line {script.count(chr(10), 0, match.start()) + 1}: {old} is now {new}"
        for pattern, old, new in _RENAMES
        if (match := re.search(pattern, script))
    ]
    return ["It is in TVM's older spelling. Rename these throughout:", *found] if found else []
