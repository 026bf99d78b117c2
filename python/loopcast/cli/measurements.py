"""The commands that gather measurements, and learn from them."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from loopcast.base.errors import InputError
from loopcast.base.progress import Progress
from loopcast.base.settings import normal_key, read_yaml, settings_from
from loopcast.base.versions import require_tvm
from loopcast.cli.options import (
    WORKLOAD_HELP,
    AsJson,
    BundleFolder,
    DeviceName,
    Rpc,
    RpcKey,
    TargetText,
    Weights,
    given,
    show,
    start_tvm,
)
from loopcast.collecting.sweep import Sweep
from loopcast.evaluation import report
from loopcast.training.recipe import Recipe
from loopcast.wording import summaries


def collect(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(help=f"{WORKLOAD_HELP} Alternatives, as in m=64/128, are all measured."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder; a file with --merge.")] = None,
    config: Annotated[Path | None, typer.Option(help="A sweep in YAML. Flags override it.")] = None,
    random: Annotated[int | None, typer.Option(help="Random schedules each. [default: 32]")] = None,
    mapped: Annotated[int | None, typer.Option(help="Random tensorized ones.")] = None,
    guided: Annotated[int | None, typer.Option(help="Schedules that the model prefers.")] = None,
    neighbours: Annotated[int | None, typer.Option(help="Ones a decision away from those.")] = None,
    planned: Annotated[int | None, typer.Option(help="Plans of its algorithm, if any.")] = None,
    in_model: Annotated[
        bool | None, typer.Option("--in-model", help="As a model's kernels, with constant weights.")
    ] = None,
    threads: Annotated[
        str | None, typer.Option(help="Thread counts, as in 1,2. [default: 1]")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="For operators that name none.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the schedules drawn.")] = None,
    target: TargetText = None,
    device: DeviceName = None,
    rpc: Rpc = None,
    rpc_key: RpcKey = None,
    bundle: BundleFolder = None,
    weights: Weights = None,
    shard: Annotated[str, typer.Option(help="I/N: every Nth workload, from the Ith.")] = "1/1",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the sweep, and stop.")] = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="Take the arguments as shards, and join them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Measure schedules into Parquet, for training. Run it again to resume."""
    flags = given(random=random, guided=guided, dtype=dtype, seed=seed, target=target)
    flags |= given(neighbours=neighbours, planned=planned, in_model=in_model)
    flags |= given(mapped=mapped, device=device, rpc=rpc, rpc_key=rpc_key)
    flags |= given(
        workloads=workloads or None, threads=threads and threads.split(","), weights=weights
    )
    sweep = settings_from(Sweep, (read_yaml(config) if config else {}) | flags)
    if dry_run and merge:
        raise InputError("--dry-run lists a sweep, so it does not go with --merge.")
    if bundle and merge:
        raise InputError("--merge joins measurements, so it does not go with --bundle.")
    if dry_run:
        plan = sweep.plan(shard)
        show(plan, summaries.plan(plan), as_json)
    elif out is None:
        raise InputError("Name where the measurements go, with --out.")
    elif merge:
        from loopcast.formats.measurements import merge as join

        rows = join([Path(each) for each in workloads or []], out)
        show({"measurements": rows}, f"{out} holds {rows} measurements.", as_json)
    else:
        sources = sweep.sources(shard)
        start_tvm()
        from loopcast.collecting.collect import collect as run

        with Progress() as progress:
            added = run(sweep, sources, out, progress, bundle)
        show(added, summaries.collection(added, out), as_json)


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
    show(result, summaries.importing(result, out), as_json)


def train(
    config: Annotated[Path, typer.Option(help="A recipe in YAML.")],
    out: Annotated[str | None, typer.Option(help="Overrides the recipe's weights file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train weights on measurements."""
    recipe = settings_from(Recipe, read_yaml(config) | given(out=out))
    require_tvm()
    from loopcast.training.train import train as run

    with Progress() as progress:
        result = run(recipe, progress, config)
    show(result, summaries.training(result), as_json)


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
    if summarize:
        runs = [Path(each) for each in data or []]
        report.prepare_folder(out, runs)
        result = report.join(runs)
    else:
        if test == 0:
            raise InputError("--test must hold some workloads out. Leave it out to score all.")
        flags = given(data=data or None, test=test, seed=seed) | {"validation": 0}
        recipe = settings_from(Recipe, (read_yaml(config) if config else {}) | flags)
        files = [each for each in recipe.data if not Path(each).is_dir()]
        report.prepare_folder(out, [config, weights, recipe.start_from, *files])
        require_tvm()
        from loopcast.evaluation.evaluate import Plan, evaluate

        split = normal_key(split or ("workload" if config or test else ""))
        plan = Plan(recipe, split, weights or "", adapt, xgboost, limit, top_k)
        with Progress() as progress:
            result = evaluate(plan, progress)
    if out and not report.write(result, out):
        print("loopcast: no plot was drawn. Run: pip install 'loopcast[plot]'", file=sys.stderr)
    show(result, report.table(result), as_json)
