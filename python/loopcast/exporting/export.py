"""`loopcast export`: from a tuning folder to files that are published once they pass a check."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tvm.target import Target

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import DataError, InputError, data_errors
from loopcast.base.files import copy_file, require_writable, writing_to
from loopcast.base.progress import Progress
from loopcast.checking.inputs import read_arrays
from loopcast.engine.folder import LIBRARY
from loopcast.exporting.cpu import CpuExport
from loopcast.exporting.cuda import CudaExport
from loopcast.exporting.examples import Examples
from loopcast.exporting.header import MARK, require_name
from loopcast.exporting.interface import read_interface
from loopcast.formats.summary import NAME, read_summary
from loopcast.lowering.toolchain import c_compiler, run_tool
from loopcast.measure.worker import shared_worker


def _files(out: Path, name: str) -> list[Path]:
    """All that an export may have. The header is first."""
    forms = "{}.h", "lib{}.a", "lib{}.so", "{}.cu", "{}.weights"
    return [out / each.format(name) for each in forms]


def _is_of_export(path: Path) -> bool:
    """As far as it tells: only sources are marked."""
    if path.suffix not in (".h", ".cu") or not path.is_file():
        return path.is_file()
    with path.open("rb") as file:
        return file.read(len(MARK)) == MARK.encode()


def _refuse_foreign(files: list[Path]) -> None:
    """An earlier export is known by its header."""
    require_writable(files[0])
    is_ours = files[0].exists() and _is_of_export(files[0])
    present = [each for each in files if os.path.lexists(each)]
    if foreign := [each for each in present if not (is_ours and _is_of_export(each))]:
        raise InputError(
            f"{foreign[0]} is not of an earlier export, and this one would replace it. "
            "Move it away, or give another --name or --out."
        )


def _refuse_hiding(name: str, target: Target, folder: Path) -> None:
    """With the export's folder on the include path, its header is found before the system's."""
    (folder / "probe.c").write_text(f"#if __has_include(<{name}.h>)\nhidden\n#endif\n")
    if run_tool(c_compiler(target), "-E", "-P", "probe.c", folder=folder):
        raise InputError(f"{name}.h would hide the system's header. Give another --name.")


def _publish(built: list[Path], out: Path, name: str) -> None:
    """In an order that never leaves one export's header beside another's library."""
    with writing_to(out):
        _refuse_foreign(files := _files(out, name))
        for each in files[1:]:
            each.unlink(missing_ok=True)
        for each in built:
            copy_file(each, out / each.name)


def _snapshot(folder: Path, scratch: Path) -> dict[str, Any]:
    """Copies the library, and gives its summary. `tune` may be replacing both meanwhile."""
    if not (folder / NAME).exists():
        raise InputError(f"{folder} has no {NAME}. Give a folder that `loopcast tune` has written.")
    summary = read_summary(folder)
    if not (folder / LIBRARY).is_file():
        raise InputError(f"{folder / LIBRARY} does not exist. Tune again.")
    shutil.copy(folder / LIBRARY, scratch)
    is_same = json.dumps(read_summary(folder)) == json.dumps(summary)
    return summary if is_same else _snapshot(folder, scratch)


def export(
    folder: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    name: str = "net",
    inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Writes the kernel or the model of a tuning folder to `out`, as a C library.

    docs/deploying.md describes the arguments and the result.
    """
    folder, out = Path(folder), Path(out)
    require_name(name)
    _refuse_foreign(_files(out, name))
    shared_worker().start()
    with Progress(quiet) as progress, tempfile.TemporaryDirectory(dir=scratch_folder()) as scratch:
        summary = _snapshot(folder, Path(scratch))
        try:
            with data_errors():
                interface, target = read_interface(folder, summary), Target(summary["target"])
        except DataError as error:
            if isinstance(error.__cause__, InputError):
                raise error.__cause__ from None
            raise InputError(f"{folder / NAME} is damaged: {error}. Tune again.") from None
        _refuse_hiding(name, target, Path(scratch))
        examples = Examples(interface, read_arrays(inputs))
        kind = CpuExport if summary["threads"] else CudaExport
        built, facts = kind(Path(scratch, LIBRARY), interface, target, examples).make(
            name, progress
        )
        _publish(built, out, name)
    return {
        "files": [str(out / each.name) for each in built],
        "threads": summary["threads"],
        "checked_sizes": [each for each in interface.points if each],
        "folder_verified": summary["verified"],
        **facts,
    }
