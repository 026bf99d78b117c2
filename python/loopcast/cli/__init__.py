"""The command line. Commands import what they need when they run, so that --help is instant."""

import atexit
import errno
import gc
import sys
from typing import Annotated

import typer

from loopcast.base.errors import InputError, ToolchainError, VerificationError
from loopcast.base.interruption import end_on_signals
from loopcast.base.versions import VERSION
from loopcast.cli import exports, measurements, schedules, upkeep

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _command in (
    schedules.tune,
    schedules.explain,
    schedules.compare,
    exports.export,
    measurements.collect,
    measurements.import_,
    measurements.train,
    measurements.eval_,
    upkeep.doctor,
):
    app.command(_command.__name__.rstrip("_"))(_command)
app.add_typer(upkeep.db, name="db")


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A pretrained cost model and tuner for Apache TVM MetaSchedule."""
    if version:
        print(VERSION)
        raise typer.Exit


def main() -> None:
    end_on_signals()
    # TVM's import makes a great many objects that last. Collections during it, and at the exit,
    # would walk them for half a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (InputError, ToolchainError, VerificationError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = ". Make room, and run the same command again to go on." if is_full else ""
        print(f"loopcast: {error}{advice}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
