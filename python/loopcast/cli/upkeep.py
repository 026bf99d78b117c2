"""The commands that look after databases and the installation."""

from pathlib import Path
from typing import Annotated, Any

import typer

from loopcast.base.errors import InputError
from loopcast.base.progress import Progress
from loopcast.base.versions import require_tvm
from loopcast.cli.options import AsJson, show
from loopcast.upkeep import doctor as examination
from loopcast.wording import databases as words

Source = Annotated[Path, typer.Argument(help="A folder with a MetaSchedule JSON database.")]
Out = Annotated[Path, typer.Option(help="A folder that holds no database yet.")]

db = typer.Typer(
    help="Look into and mend MetaSchedule databases. The input is never changed.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _run(name: str, *arguments: Any) -> dict[str, Any]:
    require_tvm()
    from loopcast.upkeep import databases as commands

    with Progress() as progress:
        return getattr(commands, name)(*arguments, progress)


@db.command("list")
def list_(source: Source, as_json: AsJson = False) -> None:
    """Show each workload's records and best time, for each target."""
    require_tvm()
    from loopcast.upkeep.databases import list_tasks

    report = list_tasks(source)
    show(report, words.listing(report), as_json)


@db.command()
def check(source: Source, as_json: AsJson = False) -> None:
    """Replay every record, and name each bad line. Exits with 2 if there is one."""
    report = _run("check", source)
    show(report, words.verdict(report), as_json)
    raise typer.Exit(0 if report["sound"] else 2)


@db.command()
def repair(source: Source, out: Out, as_json: AsJson = False) -> None:
    """Copy the sound records, each under its own workload."""
    report = _run("repair", source, out)
    show(report, words.writing(report), as_json)


db.command("upgrade", help="Rewrite an older TVM's database so that TVM 0.27 opens it.")(repair)


@db.command()
def merge(
    sources: Annotated[list[Path], typer.Argument(help="Folders with databases.")],
    out: Out,
    as_json: AsJson = False,
) -> None:
    """Join databases by workload. Each of several targets gets a folder of its own."""
    report = _run("merge", sources, out)
    show(report, words.writing(report), as_json)


@db.command()
def prune(
    source: Source,
    out: Out,
    keep: Annotated[int, typer.Option(help="Records of each workload and target.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Copy only the fastest records."""
    report = _run("prune", source, out, keep)
    show(report, words.writing(report), as_json)


def doctor(
    save_device: Annotated[
        Path | None,
        typer.Option(help="Write this CPU, as calibrated, to a YAML file for --device."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the versions, the compilers and the timing noise, and calibrate the CPU."""
    if save_device and save_device.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"A device's file ends in .yaml, and {save_device} does not.")
    report = examination.examine(save_device)
    show(report, examination.words(report), as_json)
    raise typer.Exit(0 if report["healthy"] else 1)
