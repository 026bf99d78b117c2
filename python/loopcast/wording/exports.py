"""The closing message of `export`."""

from typing import Any

from loopcast.base.terminal import printable

_PLACES = {"device": "", "emulator": ", under QEMU", "interpreter": ", on the PTX interpreter"}


def exported(result: dict[str, Any]) -> str:
    sizes = len(result["checked_sizes"])
    where = (f", at {sizes} sizes" if sizes > 1 else "") + _PLACES.get(result["verified_on"], "")
    unrun = "Its launcher has run, but its kernels are too large to interpret whole."
    lines = [
        f"Wrote {', '.join(result['files'])}.",
        *(f"  {each}" for each in result["declaration"].splitlines()),
        f"Its workspace has {result['workspace_bytes']:,} bytes.",
        f"It gave the very results of module.so{where}." if result["verified_on"] else unrun,
    ]
    if not result["folder_verified"]:
        lines.append("But module.so itself is unverified. Its summary says why.")
    return printable(lines)
