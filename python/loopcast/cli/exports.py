"""The command that makes a C library of a result."""

from pathlib import Path
from typing import Annotated

import typer

from loopcast.cli.options import AsJson, show, start_tvm
from loopcast.wording.exports import exported


def export(
    folder: Annotated[Path, typer.Argument(help="A folder that `tune` has written.")],
    out: Annotated[Path, typer.Option(help="The folder for the header and the libraries.")],
    name: Annotated[str, typer.Option(help="Of the files, and before each function's.")] = "net",
    inputs: Annotated[
        Path | None, typer.Option(help="A .npz file to check it on. [default: generated values]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a plain C library of a tuned kernel or model. It needs nothing of TVM."""
    start_tvm()
    from loopcast.exporting.export import export as run

    result = run(folder, out=out, name=name, inputs=inputs)
    show(result, exported(result), as_json)
