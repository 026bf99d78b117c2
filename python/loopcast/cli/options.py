"""What the commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from loopcast.base.versions import require_tvm
from loopcast.measure.worker import shared_worker
from loopcast.workloads.spec import OPERATORS

WORKLOAD_HELP = (
    "An operator with optional sizes, as in gemm:m=768,n=1024,k=512, or a TVMScript .py file, "
    f"which is run as code. Operators: {', '.join(OPERATORS)}."
)
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TargetText = Annotated[
    str | None,
    typer.Option(help="cuda, a tag, or an llvm or CUDA target as JSON. [default: the device's]"),
]
DeviceName = Annotated[
    str | None, typer.Option(help="A GPU's name, or a device in YAML. [default: this machine's]")
]
Rpc = Annotated[str | None, typer.Option(help="HOST:PORT of an RPC tracker, to measure through.")]
RpcKey = Annotated[str | None, typer.Option(help="The key of the tracker's servers.")]
BundleFolder = Annotated[
    Path | None,
    typer.Option(help="A folder to measure elsewhere. Run again to take its results in."),
]
Threads = Annotated[int | None, typer.Option(help="The kernel's. [default: all cores]")]
Html = Annotated[Path | None, typer.Option(help="Also write a report, as one HTML file.")]
TaskName = Annotated[
    str | None, typer.Option(help="One kernel of a model. [default: its heaviest]")
]
Weights = Annotated[str | None, typer.Option(help="Model weights. [default: the shipped ones]")]


def rendered(result: dict[str, Any], text: str, as_json: bool) -> str:
    return json.dumps(result, indent=2) if as_json else text


def show(result: dict[str, Any], text: str, as_json: bool) -> None:
    print(rendered(result, text, as_json))


def start_tvm() -> None:
    """The worker imports TVM while this process does."""
    require_tvm()
    shared_worker().start()


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
