import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy
from scipy import stats

from logs import ansor_lines, imported, write_log
from loopcast import InputError
from loopcast.base.progress import Progress
from loopcast.evaluation import splits
from loopcast.evaluation.evaluate import Plan, evaluate
from loopcast.formats.measurements import read_measurements, write_measurements
from loopcast.model.corpus import Corpus, load_corpus
from loopcast.model.metrics import compare
from loopcast.model.network import SHIPPED_WEIGHTS, Network
from loopcast.training.recipe import Recipe
from loopcast.training.train import train
from support import ROOT, cli

QUIET = Progress(quiet=True)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for seed, device in enumerate(["v100", "t4"]):
        imported(
            write_log(folder / device, ansor_lines(16, seed)), folder / f"{device}.parquet", device
        )
    return folder


@pytest.fixture(scope="module")
def corpus(data):
    return load_corpus([str(data)], QUIET)


def overall(report, metric="kendall_tau"):
    return {x["ranker"]: x[metric]["mean"] for x in report["summary"] if x["set"] == "overall"}


@pytest.mark.parametrize("seed", range(5))
def test_rank_correlations_are_scipys_with_ties(seed):
    measured, predicted = 1.0 + np.random.default_rng(seed).integers(0, 12, (2, 40))
    found = compare(measured, predicted)
    assert found["kendall_tau"] == pytest.approx(stats.kendalltau(measured, predicted).statistic)
    assert found["spearman"] == pytest.approx(stats.spearmanr(measured, predicted).statistic)


@pytest.mark.parametrize("split", splits.SPLITS)
def test_nothing_that_is_scored_is_trained_or_adapted_on(corpus, split):
    folds = list(splits.make_folds(corpus.groups(), split, 0.5))
    assert len(folds) == {"workload": 1, "operator": 4, "device": 2}[split]
    for fold in folds:
        assert fold.training and fold.scored
        for key in {"workload", split}:
            assert not {getattr(g, key) for g in fold.training} & {
                getattr(g, key) for g in fold.scored
            }
        shown = splits.adaptation_sample(fold.spare, 10, 0)
        assert sum(len(group.numbers) for group in shown) == 10
        assert not {g.workload for g in shown} & {g.workload for g in fold.scored}


def test_the_records_to_adapt_on_are_chosen_without_their_times(corpus):
    groups = [dataclasses.replace(group, origin="ansor") for group in corpus.groups()]
    reversed_ = [dataclasses.replace(group, seconds=1 / group.seconds) for group in groups]
    chosen = [
        [[*g.numbers] for g in splits.adaptation_sample(x, 16, 0)] for x in (groups, reversed_)
    ]
    assert chosen[0] == chosen[1]


def test_all_rankers_stand_side_by_side(data, corpus):
    recipe = Recipe([str(data)], test=0.5, steps=150, time_weight=0.01)
    report = evaluate(Plan(recipe, "device", adapt=16, xgboost=True, limit=12), QUIET, corpus)
    taus = overall(report)
    assert [*taus] == ["loopcast", "loopcast after 16", "XGBModel", "random order"]
    assert abs(taus.pop("random order")) < 0.15 and min(taus.values()) > 0.2
    assert {score["sample"] for score in report["workloads"]} == {"spread", "random"}


def test_the_command_writes_and_joins_runs(data, tmp_path):
    first = cli("eval", data, "--top-k", 3, "--out", tmp_path / "a|b", "--json")
    report = json.loads(first.stdout)
    assert report == json.loads((tmp_path / "a|b" / "eval.json").read_text())
    assert {"top3", "recall3", "ndcg3"} < set(report["metrics"])
    line = report["summary"][0]
    own = [
        s["spearman"]
        for s in report["workloads"]
        if s["ranker"] == "loopcast" and s["sample"] == "random" and "t4" in s["device"]
    ]
    assert line["spearman"] == pytest.approx({"mean": np.mean(own), "error": stats.sem(own)})
    joined = cli("eval", "--summarize", "a|b", "a|b/eval.json", "--out", "both", cwd=tmp_path)
    assert (
        "| a\\|b: loopcast " in joined.stdout and "a\\|b/eval.json: random order" in joined.stdout
    )
    assert (tmp_path / "both" / "eval.png").read_bytes().startswith(b"\x89PNG")


def test_what_cannot_be_scored_is_refused(data):
    with pytest.raises(InputError, match="split by device needs more"):
        evaluate(Plan(Recipe([str(data / "t4.parquet")]), "device"), QUIET)
    with pytest.raises(InputError, match="weights are for a CPU"):
        evaluate(Plan(Recipe([str(data)]), weights=str(SHIPPED_WEIGHTS["cpu"])), QUIET)
    with pytest.raises(InputError, match="both CPU and GPU"):
        load_corpus([str(data), str(ROOT / "data" / "cpu-test.parquet")], QUIET)


def test_training_takes_cached_nests_and_replays_the_others(data, tmp_path):
    rows = read_measurements([data / "t4.parquet"])[:16]
    forms = [rows, [dataclasses.replace(row, trace=str(i)) for i, row in enumerate(rows)]]
    forms += [[dataclasses.replace(row, nest=nest) for row in rows] for nest in (None, b"\x04old")]
    weights = []
    for number, form in enumerate(forms):
        write_measurements(tmp_path / "rows.parquet", form)
        out = tmp_path / f"{number}.safetensors"
        train(
            Recipe(
                [str(tmp_path / "rows.parquet")], str(out), encoder="R-GAT", steps=5, validation=0
            ),
            QUIET,
        )
        weights.append(out.read_bytes())
    assert len(set(weights)) == 1


def test_fine_tuning_starts_from_the_shipped_weights(data, tmp_path):
    recipe = Recipe([str(data)], str(tmp_path / "w"), "shipped", steps=1, learning_rate=0)
    train(recipe, QUIET)
    own, shipped = map(safetensors.numpy.load_file, (tmp_path / "w", SHIPPED_WEIGHTS["gpu"]))
    changed = {name for name in shipped if (own[name] != shipped[name]).any()}
    assert changed == {"seen.mean", "seen.spread", "seen.error"}
    corpus = Corpus().add(read_measurements([data]))
    group = corpus.groups()[0]
    before = compare(group.seconds, Network.load(tmp_path / "w").predict(corpus, group))
    train(dataclasses.replace(recipe, steps=100, learning_rate=0.003, validation=0), QUIET)
    after = compare(group.seconds, Network.load(tmp_path / "w").predict(corpus, group))
    assert after["kendall_tau"] > before["kendall_tau"] + 0.1
