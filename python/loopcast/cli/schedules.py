"""The commands that make and explain schedules."""

from pathlib import Path
from typing import Annotated, Any

import typer

from loopcast.base.errors import VerificationError
from loopcast.base.interruption import print_result_with
from loopcast.base.terminal import escaped
from loopcast.cli.options import (
    WORKLOAD_HELP,
    AsJson,
    BundleFolder,
    DeviceName,
    Html,
    Rpc,
    RpcKey,
    TargetText,
    TaskName,
    Threads,
    Weights,
    given,
    rendered,
    show,
    start_tvm,
)
from loopcast.wording import explanations as words
from loopcast.wording import layers, summaries


def tune(
    workload: Annotated[str, typer.Argument(help=f"{WORKLOAD_HELP} Or an .onnx model.")],
    out: Annotated[Path, typer.Option(help="The folder for the library and the records.")],
    trials: Annotated[
        int | None,
        typer.Option(help="Candidates to measure, or 0 for none. [default: 32; 8 a model's task]"),
    ] = None,
    time: Annotated[float | None, typer.Option(help="Seconds to search for.")] = None,
    threads: Threads = None,
    seed: Annotated[int, typer.Option(help="Of the search.")] = 0,
    target: TargetText = None,
    device: DeviceName = None,
    rpc: Rpc = None,
    rpc_key: RpcKey = None,
    bundle: BundleFolder = None,
    weights: Weights = None,
    tensorize: Annotated[bool, typer.Option(help="Search mappings onto intrinsics too.")] = True,
    libm: Annotated[
        bool, typer.Option("--libm", help="Keep libm's exp, erf and tanh, which are slower.")
    ] = False,
    value: Annotated[
        list[str] | None,
        typer.Option(help="Of a symbolic size or a scalar parameter, as in rows=128 or 1..512."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(help="Of a model's input, as in input_ids=1x128 or 1x1..512."),
    ] = None,
    inputs: Annotated[Path | None, typer.Option(help="A .npz file to check a model on.")] = None,
    outputs: Annotated[
        Path | None,
        typer.Option(help="A .npz file of what --inputs should give. [default: onnxruntime's]"),
    ] = None,
    reuse: Annotated[
        Path | None, typer.Option(help="An earlier run's folder, for a model to learn from.")
    ] = None,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Make a faster, verified library of a kernel or a whole model. Run it again to resume."""
    print_result_with(lambda best: rendered(best, summaries.tuning(best, out), as_json))
    start_tvm()
    from loopcast.graph.onnx_shapes import parse_shapes
    from loopcast.tuning.tune import tune as run
    from loopcast.workloads.values import parse_values

    options = given(trials=trials, time=time, threads=threads, target=target, device=device)
    options |= given(rpc=rpc, rpc_key=rpc_key, weights=weights, html=html, bundle=bundle)
    options |= given(shapes=parse_shapes(shape) if shape else None, inputs=inputs, reuse=reuse)
    options |= given(outputs=outputs, values=parse_values(value) if value else None)
    summary = run(workload, out=out, seed=seed, tensorize=tensorize, libm=libm, **options)
    show(summary, summaries.tuning(summary, out), as_json)


def _exit_if_failed(entries: list[dict[str, Any]]) -> None:
    if failed := [each for each in entries if each["failure"]]:
        lines = (escaped(f"{each['name']} fails, as {each['failure']}.") for each in failed)
        raise VerificationError(" ".join(lines))


def explain(
    source: Annotated[
        str, typer.Argument(help=f"{WORKLOAD_HELP} Or an .onnx model, or a tuning folder.")
    ],
    advice: Annotated[int, typer.Option(help="The most edits to suggest.")] = 3,
    apply: Annotated[
        int, typer.Option(help="Apply up to so many edits in turn, each checked and timed.")
    ] = 0,
    measure: Annotated[
        bool,
        typer.Option(
            "--measure", help="Check and time the schedule and the edits. Profile a model."
        ),
    ] = False,
    shape: Annotated[
        list[str] | None, typer.Option(help="Of a model's input, as in input_ids=1x128.")
    ] = None,
    inputs: Annotated[Path | None, typer.Option(help="A .npz file to profile a model on.")] = None,
    task: TaskName = None,
    threads: Threads = None,
    target: TargetText = None,
    device: DeviceName = None,
    rpc: Rpc = None,
    rpc_key: RpcKey = None,
    weights: Weights = None,
    html: Html = None,
    script: Annotated[
        Path | None,
        typer.Option(help="A new .py file for the schedule, with the edits of --apply."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say why a schedule or a whole model takes its time, and what would shorten it."""
    start_tvm()
    from loopcast.explaining.explain import explain as run
    from loopcast.graph.onnx_shapes import parse_shapes

    options = given(task=task, threads=threads, target=target, device=device, html=html)
    options |= given(rpc=rpc, rpc_key=rpc_key, weights=weights, script=script)
    options |= given(shapes=parse_shapes(shape) if shape else None, inputs=inputs)
    result = run(source, advice=advice, apply=apply, measure=measure, quiet=False, **options)
    show(result, (layers if result["model"] else words).explanation(result), as_json)
    _exit_if_failed([result])


def compare(
    sources: Annotated[
        list[str], typer.Argument(help="TVMScript .py files, which are run, and tuning folders.")
    ],
    baseline: Annotated[
        str | None,
        typer.Option(help="What to check and time them against. [default: them, unscheduled]"),
    ] = None,
    task: TaskName = None,
    threads: Threads = None,
    target: TargetText = None,
    device: DeviceName = None,
    rpc: Rpc = None,
    rpc_key: RpcKey = None,
    weights: Weights = None,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Check and time schedules of one function, and explain their differences."""
    start_tvm()
    from loopcast.explaining.compare import compare as run

    options = given(task=task, threads=threads, target=target, device=device, html=html)
    options |= given(rpc=rpc, rpc_key=rpc_key, weights=weights, baseline=baseline)
    result = run(sources, **options)
    show(result, words.comparison(result), as_json)
    _exit_if_failed([result["baseline"], *result["schedules"]])
