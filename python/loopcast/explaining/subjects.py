"""What is explained or compared: a workload, a schedule, or a tuning folder's choice."""

import dataclasses
import itertools
import os
import re
from pathlib import Path
from typing import Any

import tvm
from tvm.s_tir import Schedule

from loopcast.base.errors import InputError, unknown_name
from loopcast.base.files import read_text, refuse_overwriting, require_writable
from loopcast.base.terminal import escaped
from loopcast.database.contents import schedule_digest
from loopcast.database.storage import read_database
from loopcast.explaining.plain import unscheduled
from loopcast.formats.modules import as_main, identity_digest, identity_of
from loopcast.formats.summary import read_summary
from loopcast.lowering.marks import marked, unmarked
from loopcast.lowering.runnable import binds_threads
from loopcast.lowering.schedules import apply_steps
from loopcast.workloads.workload import Workload, find_kernel, load_workload, run_script

_ESCAPES = re.compile(r"\\\\|((?:\\x[89A-F][0-9A-F])+)")


def _as_characters(escapes: re.Match[str]) -> str:
    """TVM prints a name's UTF-8 byte by byte, and Python would read each byte as a character."""
    if not escapes[1]:
        return escapes[0]
    return escaped(bytes.fromhex(escapes[1].replace("\\x", "")).decode(errors="replace"))


@dataclasses.dataclass(frozen=True)
class Subject:
    name: str
    module: tvm.IRModule
    origin: tvm.IRModule | None = None  # What it was scheduled from, if that is known.
    folder: Path | None = None
    summary: dict[str, Any] | None = None

    @property
    def plain(self) -> tvm.IRModule | None:
        """A reference runs on the CPU, so an origin that is bound to threads has to lose them."""
        if self.origin and not binds_threads(self.origin):
            return self.origin
        return unscheduled(unmarked(self.origin or self.module)) or self.origin

    @property
    def is_for_gpu(self) -> bool:
        return binds_threads(self.module)

    def script(self) -> str:
        """A file for `explain` and `compare`, after which advice can be pasted."""
        imports = "from tvm.s_tir import Schedule\nfrom tvm.script import ir as I, tirx as T\n"
        text = _ESCAPES.sub(_as_characters, self.module.script(show_meta=True))
        return f"{imports}\n{text}\n\nsch = Schedule(Module)\n"


def choose_task(tasks: list[dict[str, Any]], name: str | None, model: str) -> int:
    """The place of the task with this name, or else of the heaviest."""
    names = [each["name"] for each in tasks]
    if not tasks:
        raise InputError(f"The model in {model} has no tuned kernel to explain.")
    if name is None:
        return max(range(len(tasks)), key=lambda place: tasks[place]["share"])
    if name not in names:
        raise unknown_name("task", name, names)
    return names.index(name)


def tuned_kernels(
    folder: Path, summary: dict[str, Any], entries: list[dict[str, Any]]
) -> list[Subject]:
    """The folder's choices for these of its tasks. A lone kernel's entry is the summary."""
    database = read_database(folder)
    # Tasks that differ only in their marks share a workload, which has the names of one of them.
    origins = {
        key: each.module
        for each in database.workloads.values()
        for key in (Workload("", each.module).digest, identity_digest(each.module))
    }
    records, target = database.records, tvm.target.Target(summary["target"])

    def subject_of(entry: dict[str, Any]) -> Subject:
        name = f"{folder}, {entry.get('name') or summary['workload']}"
        origin = origins.get(entry["digest"]) or origins.get(entry.get("identity", ""))
        if origin is None:
            raise InputError(f"The database in {folder} lacks the kernel that its summary names.")
        if entry["status"] not in ("tuned", "predicted"):
            return Subject(name, origin, origin, folder, summary)
        identity, chosen = identity_of(origin), entry.get("schedule_digest")
        own = (each for each in records if each.workload.identity == identity)
        # Another run's record may be faster.
        database.records = [r for r in own if not chosen or schedule_digest(r.steps) == chosen]
        if (record := database.fastest(target).get(identity)) is None:
            raise InputError(f"The database in {folder} has lost the chosen schedule. Tune again.")
        module = marked(origin, summary["approximations"], entry.get("constants", ()))
        schedule = apply_steps(module, record.steps)
        return Subject(name, schedule.mod, origin, folder, summary)

    return [*map(subject_of, entries)]


def _from_folder(folder: Path, task: str | None) -> Subject:
    summary = read_summary(folder)
    entry = summary
    if "tasks" in summary:
        entry = summary["tasks"][choose_task(summary["tasks"], task, str(folder))]
    return tuned_kernels(folder, summary, [entry])[0]


def _before_scheduling(names: dict[str, Any], result: tvm.IRModule) -> dict[str, Any]:
    """The script's variables that may hold the unscheduled kernel.

    They are defined before its first Schedule, and have not been rebound to the scheduled result.
    """
    results = [result, *result.functions.values()]
    earlier = itertools.takewhile(lambda item: not isinstance(item[1], Schedule), names.items())
    return {name: value for name, value in earlier if not any(r.same_as(value) for r in results)}


def _from_script(path: Path) -> Subject:
    """Takes the module of the script's Schedule if it makes one, and else its kernel."""
    names = run_script(path)
    schedules = {name: value for name, value in names.items() if isinstance(value, Schedule)}
    if not schedules:
        note = " (no Schedule at its top level)" if "Schedule(" in read_text(path) else ""
        return Subject(f"{path}{note}", as_main(find_kernel(names, path), str(path)))
    if len(schedules) > 1 and "sch" not in schedules:
        raise InputError(f"{path} makes {', '.join(schedules)}. Call the one to take `sch`.")
    module = schedules.get("sch", next(iter(schedules.values()))).mod
    try:
        origin = as_main(find_kernel(_before_scheduling(names, module), path), str(path))
    except InputError:  # The unscheduled kernel was imported, or is one of several.
        origin = None
    return Subject(str(path), as_main(module, str(path)), origin)


def load_subject(source: Any, name: str, task: str | None = None) -> Subject:
    """`name` labels a source that is a Python object. `task` picks a model folder's kernel."""
    if not isinstance(source, str | os.PathLike):
        return Subject(name, as_main(source.mod if isinstance(source, Schedule) else source, name))
    path = Path(source)
    if path.suffix.lower() == ".py" and not path.is_dir():
        return _from_script(path)
    if os.path.isfile(path / "summary.json"):
        return _from_folder(path, task)
    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"{path} is a whole model. To compare a kernel of it, give a tuning folder."
        )
    try:
        workload = load_workload(source)
    except InputError:
        if os.path.exists(path) or len(path.parts) > 1:
            raise InputError(
                f"{path} is neither a TVMScript .py file nor a folder that `loopcast tune` wrote."
            ) from None
        raise
    return Subject(workload.name, workload.module, workload.module)


def require_outputs(outputs: list[Any], inputs: list[Any]) -> None:
    """Refuses outputs that cannot be written, or would replace something that is read."""
    for each in outputs:
        require_writable(each)
    paths = [Path(each) for each in inputs if each and isinstance(each, str | os.PathLike)]
    scripts = [each for each in paths if each.suffix.lower() == ".py"]
    importable = [other for each in scripts for other in each.resolve().parent.glob("*.py")]
    # An earlier report in a tuning folder may be written again.
    refuse_overwriting(outputs, paths + importable, unread=".html")


def require_model(task: str | None, subjects: list[Subject]) -> None:
    if task is not None and not any("tasks" in (each.summary or ()) for each in subjects):
        raise InputError("--task picks a kernel from a model's folder, and none is given.")
