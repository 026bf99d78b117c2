"""The command line. Commands import what they need when they run, so that --help is instant."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from loopcast import summaries
from loopcast.config import normal_key, read_yaml, settings_from
from loopcast.data.sweep import Sweep
from loopcast.errors import InputError, ToolchainError
from loopcast.evaluation import report
from loopcast.explaining import words
from loopcast.files import make_folder
from loopcast.measure.worker import shared_worker
from loopcast.model.recipe import Recipe
from loopcast.progress import Progress
from loopcast.versions import VERSION, require_tvm
from loopcast.workloads.spec import OPERATORS

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_WORKLOAD_HELP = (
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
Threads = Annotated[int | None, typer.Option(help="The kernel's. [default: all cores]")]
Html = Annotated[Path | None, typer.Option(help="Also write a report, as one HTML file.")]
TaskName = Annotated[
    str | None, typer.Option(help="The kernel of a model's folder. [default: its heaviest]")
]
Weights = Annotated[str | None, typer.Option(help="Model weights. [default: the shipped ones]")]


def _show(result: dict[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(result, indent=2) if as_json else text)


def _start_tvm() -> None:
    """The worker imports TVM while this process does."""
    require_tvm()
    shared_worker().start()


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A pretrained cost model and tuner for Apache TVM MetaSchedule."""
    if version:
        print(VERSION)
        raise typer.Exit


@app.command()
def tune(
    workload: Annotated[str, typer.Argument(help=f"{_WORKLOAD_HELP} Or an .onnx model.")],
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
    weights: Weights = None,
    tensorize: Annotated[bool, typer.Option(help="Search mappings onto intrinsics too.")] = True,
    libm: Annotated[
        bool, typer.Option("--libm", help="Keep libm's exp, erf and tanh, which are slower.")
    ] = False,
    shape: Annotated[
        list[str] | None, typer.Option(help="Of a model's input, as in input_ids=1x128.")
    ] = None,
    inputs: Annotated[Path | None, typer.Option(help="A .npz file to check a model on.")] = None,
    reuse: Annotated[
        Path | None, typer.Option(help="An earlier run's folder, for a model to learn from.")
    ] = None,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Make a faster, verified library of a kernel or a whole model."""
    _start_tvm()
    from loopcast.graph.onnx_file import parse_shapes
    from loopcast.tuning.tune import tune as run

    options = _given(trials=trials, time=time, threads=threads, target=target, device=device)
    options |= _given(rpc=rpc, rpc_key=rpc_key, weights=weights, html=html)
    options |= _given(shapes=parse_shapes(shape) if shape else None, inputs=inputs, reuse=reuse)
    summary = run(workload, out=out, seed=seed, tensorize=tensorize, libm=libm, **options)
    _show(summary, summaries.tuning(summary, out), as_json)


@app.command()
def explain(
    source: Annotated[str, typer.Argument(help=f"{_WORKLOAD_HELP} Or a tuning folder.")],
    advice: Annotated[int, typer.Option(help="The most edits to suggest.")] = 3,
    measure: Annotated[
        bool, typer.Option("--measure", help="Check and time the schedule and the edits.")
    ] = False,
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
    """Say why a schedule takes its time, and which edits would shorten it."""
    _start_tvm()
    from loopcast.explaining.explain import explain as run

    options = _given(task=task, threads=threads, target=target, device=device, html=html)
    options |= _given(rpc=rpc, rpc_key=rpc_key, weights=weights)
    result = run(source, advice=advice, measure=measure, **options)
    _show(result, words.explanation(result), as_json)


@app.command()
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
    _start_tvm()
    from loopcast.explaining.compare import compare as run

    options = _given(task=task, threads=threads, target=target, device=device, html=html)
    options |= _given(rpc=rpc, rpc_key=rpc_key, weights=weights, baseline=baseline)
    result = run(sources, **options)
    _show(result, words.comparison(result), as_json)


@app.command()
def collect(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(help=f"{_WORKLOAD_HELP} Alternatives, as in m=64/128, are all measured."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder; a file with --merge.")] = None,
    config: Annotated[Path | None, typer.Option(help="A sweep in YAML. Flags override it.")] = None,
    random: Annotated[int | None, typer.Option(help="Random schedules each. [default: 32]")] = None,
    mapped: Annotated[int | None, typer.Option(help="Random tensorized ones.")] = None,
    guided: Annotated[int | None, typer.Option(help="Schedules that the model prefers.")] = None,
    threads: Annotated[
        str | None, typer.Option(help="Thread counts, as in 1,2. [default: 1]")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="For operators that name none.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the schedules drawn.")] = None,
    target: TargetText = None,
    device: DeviceName = None,
    rpc: Rpc = None,
    rpc_key: RpcKey = None,
    weights: Weights = None,
    shard: Annotated[str, typer.Option(help="I/N: every Nth workload, from the Ith.")] = "1/1",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the sweep, and stop.")] = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="Take the arguments as shards, and join them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Measure schedules into Parquet, for training. Run it again to resume."""
    flags = _given(random=random, guided=guided, dtype=dtype, seed=seed, target=target)
    flags |= _given(mapped=mapped, device=device, rpc=rpc, rpc_key=rpc_key)
    flags |= _given(
        workloads=workloads or None, threads=threads and threads.split(","), weights=weights
    )
    sweep = settings_from(Sweep, (read_yaml(config) if config else {}) | flags)
    if dry_run and merge:
        raise InputError("--dry-run lists a sweep, so it does not go with --merge.")
    if dry_run:
        plan = sweep.plan(shard)
        _show(plan, summaries.plan(plan), as_json)
    elif out is None:
        raise InputError("Name where the measurements go, with --out.")
    elif merge:
        from loopcast.data.table import merge as join

        rows = join([Path(each) for each in workloads or []], out)
        _show({"measurements": rows}, f"{out} holds {rows} measurements.", as_json)
    else:
        sources = sweep.sources(shard)
        _start_tvm()
        from loopcast.data.collect import collect as run

        with Progress() as progress:
            added = run(sweep, sources, out, progress)
        _show(added, summaries.collection(added, out), as_json)


@app.command("import")
def import_(
    source: Annotated[
        Path,
        typer.Argument(
            help="A MetaSchedule database or an Ansor log: its folder, or its file of records."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The Parquet file. It keeps what it already held.")],
    device: Annotated[
        str | None, typer.Option(help="What it was measured on: a GPU's name, or a device in YAML.")
    ] = None,
    workloads: Annotated[
        Path | None,
        typer.Option(help="Ansor's table, or the database's file. [default: beside it]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Turn another tuner's log into measurements. Plain, gzip or xz."""
    require_tvm()
    from loopcast.importing.importer import import_log

    with Progress() as progress:
        result = import_log(source, out, device, workloads, progress)
    _show(result, summaries.importing(result, out), as_json)


@app.command()
def train(
    config: Annotated[Path, typer.Option(help="A recipe in YAML.")],
    out: Annotated[str | None, typer.Option(help="Overrides the recipe's weights file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train weights on measurements."""
    recipe = settings_from(Recipe, read_yaml(config) | _given(out=out))
    require_tvm()
    from loopcast.model.train import train as run

    with Progress() as progress:
        result = run(recipe, progress)
    _show(result, summaries.training(result), as_json)


@app.command("eval")
def eval_(
    data: Annotated[
        list[str] | None, typer.Argument(help="Parquet files or folders. [default: the recipe's]")
    ] = None,
    weights: Weights = None,
    split: Annotated[
        str | None, typer.Option(help="workload, operator or device: train on the rest, and score.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="The recipe to train by, in YAML.")] = None,
    test: Annotated[
        float | None, typer.Option(help="Share of workloads held out. [default: 0.25]")
    ] = None,
    adapt: Annotated[int, typer.Option(help="Also score after this many measurements.")] = 0,
    xgboost: Annotated[bool, typer.Option("--xgboost", help="Also train TVM's XGBModel.")] = False,
    limit: Annotated[int, typer.Option(help="Most training records of one workload.")] = 0,
    top_k: Annotated[int, typer.Option(help="For the top-k score, recall and NDCG.")] = 5,
    seed: Annotated[int | None, typer.Option(help="Of training and of the samples.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the table, JSON and plot.")] = None,
    summarize: Annotated[
        bool, typer.Option("--summarize", help="Take the arguments as earlier runs, and join them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Score how well schedules are ranked."""
    if not data and (summarize or not config):
        raise InputError("Name the measurements to score, or the runs to summarize.")
    if out:
        make_folder(out)
    if summarize:
        result = report.join([Path(each) for each in data or []])
    else:
        if test == 0:
            raise InputError("--test must hold some workloads out. Leave it out to score all.")
        flags = _given(data=data or None, test=test, seed=seed) | {"validation": 0}
        recipe = settings_from(Recipe, (read_yaml(config) if config else {}) | flags)
        require_tvm()
        from loopcast.evaluation.evaluate import Plan, evaluate

        split = normal_key(split or ("workload" if config or test else ""))
        plan = Plan(recipe, split, weights or "", adapt, xgboost, limit, top_k)
        with Progress() as progress:
            result = evaluate(plan, progress)
    if out and not report.write(result, out):
        print("loopcast: no plot was drawn. Run: pip install 'loopcast[plot]'", file=sys.stderr)
    _show(result, report.table(result), as_json)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Cleans up first.
    try:
        app()
    except (InputError, ToolchainError, OSError) as error:
        print(f"loopcast: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
