import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from scipy.stats import kendalltau
from tvm import te, tirx
from tvm.s_tir import meta_schedule as ms

import loopcast
from loopcast.formats.measurements import read_measurements
from loopcast.model.corpus import Corpus
from loopcast.model.metrics import compare
from loopcast.model.network import SHIPPED_WEIGHTS, Network
from support import (
    CASES,
    CPU,
    GPU,
    HASWELL,
    ROOT,
    ZEN3,
    as_candidate,
    case,
    context_for,
    module_of,
    sample,
)


@pytest.fixture(scope="module")
def context():
    return context_for(module_of("gemm:m=64,n=96,k=48"))


@pytest.fixture(scope="module")
def candidates(context):
    return sample(context, 48)


def results(seconds):
    return [ms.runner.RunnerResult([float(each)], None) for each in seconds]


def fill(*shape):
    return module_of(te.create_prim_func([te.compute(shape, lambda *_: tirx.const(7, "int64"))]))


@pytest.mark.parametrize("target", [CPU, GPU])
def test_every_program_gets_a_finite_positive_score_and_a_row(target):
    programs = [case(path.stem) for path in sorted(CASES.glob("*.py"))] + [fill(2**40, 2**40)]
    context, batch = context_for(programs[0], target), [as_candidate(each) for each in programs]
    scores = loopcast.CostModel().predict(context, batch)
    assert len(scores) == 23 and np.all(np.isfinite(scores)) and np.all(scores > 0)
    for rows in loopcast.FeatureExtractor().extract_from(context, batch):
        assert len(rows.numpy()) >= 1 and np.all(np.isfinite(rows.numpy()))


@pytest.mark.parametrize("target", [CPU, GPU])
def test_a_constant_fill_has_features_that_grow_with_it(target):
    rows, scores = [], []
    for module in (case("fill_int64"), fill(1, 12, 4096)):
        context = context_for(module, target)
        batch = sample(context, 1)
        rows.append(loopcast.FeatureExtractor().extract_from(context, batch)[0].numpy())
        scores.append(loopcast.CostModel().predict(context, batch)[0])
        assert rows[-1].shape[0] == 1 and rows[-1].any()
    assert not np.array_equal(*rows)
    assert target is GPU or scores[0] > scores[1]


def test_stock_xgboost_learns_from_our_features(context, candidates):
    seconds = 1 / loopcast.CostModel().predict(context, candidates)
    stock = ms.cost_model.XGBModel(
        extractor=loopcast.FeatureExtractor(), num_warmup_samples=1, num_tuning_cores=1
    )
    stock.update(context, candidates, results(seconds))
    assert kendalltau(stock.predict(context, candidates), -seconds).statistic > 0.4


def test_predict_runs_no_python_of_ours(context, candidates):
    model, files = loopcast.CostModel(), []
    sys.setprofile(lambda frame, event, _: files.append(frame.f_code.co_name))
    try:
        model.predict(context, candidates[:1])
        few = len(files)
        model.predict(context, candidates)
    finally:
        sys.setprofile(None)
    assert "f_predict" not in files and len(files) <= 2 * few + 2


def test_scores_do_not_depend_on_the_batch_or_on_threads(context, candidates):
    alone = [loopcast.CostModel(threads=1).predict(context, [each])[0] for each in candidates]
    model = loopcast.CostModel(threads=3)
    with ThreadPoolExecutor(2) as pool:
        for scores in pool.map(lambda _: model.predict(context, candidates), range(4)):
            assert list(scores) == alone
    assert len(model.predict(context, [])) == 0


def test_the_target_sets_threads_and_vector_width():
    module = module_of("gemm:m=256,n=256,k=256")
    batch = sample(context_for(module), 16)
    model = loopcast.CostModel(ZEN3)

    def typical(**settings):
        target = type(CPU)(
            {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "num-cores": 1, **settings}
        )
        return np.log(model.predict(context_for(module, target), batch)).mean()

    assert (
        typical(mcpu="nehalem")
        < typical(mcpu="haswell")
        < typical(mcpu="haswell", **{"num-cores": 2})
    )


def test_it_learns_what_it_had_wrong_and_keeps_that_through_a_file(tmp_path):
    context = context_for(module_of("gemm:m=64,n=96,k=48"), type(CPU)(HASWELL))
    candidates, model = sample(context, 160), loopcast.CostModel(ZEN3)
    prior = model.predict(context, candidates)
    seconds = 1e-6 * prior  # A machine on which all that the model knows is backwards.
    model.update(context, candidates[:32], results(seconds[:32]))
    learned = model.predict(context, candidates)
    # Both were -1, and a model that had only forgotten its prior would have 0.
    assert kendalltau(learned[:32], -seconds[:32]).statistic > 0.45
    assert kendalltau(learned[32:], -seconds[32:]).statistic > 0.3
    model.save(tmp_path / "learned é.safetensors")
    fresh = loopcast.CostModel(ZEN3)
    assert list(fresh.predict(context, candidates)) == list(prior)
    fresh.load(tmp_path / "learned é.safetensors")
    assert list(fresh.predict(context, candidates)) == list(learned)


def test_a_machine_that_is_only_slower_changes_no_ranking(context, candidates):
    model = loopcast.CostModel()
    prior = model.predict(context, candidates)
    model.update(context, candidates[:8], results(5e-3 / prior[:8]))
    np.testing.assert_allclose(model.predict(context, candidates), prior / 5, rtol=0.01)


@pytest.fixture(scope="module", params=["gemm:m=64,n=96,k=48", "layernorm"])
def pinned(request):
    """A context and candidates that do not depend on this machine, and the model's scores."""
    context = context_for(module_of(request.param), type(CPU)(HASWELL))
    candidates = sample(context, 48)
    return context, candidates, loopcast.CostModel(ZEN3).predict(context, candidates)


def scores_after_failures(pinned, message, repeats=1):
    """The best of eight candidates fails, and the rest take what the model said."""
    context, candidates, prior = pinned
    model, best = loopcast.CostModel(ZEN3), prior[:8].argmax()
    others = [i for i in range(8) if i != best]
    batch = [candidates[i] for i in others + [best] * repeats]
    failures = [ms.runner.RunnerResult(None, message)] * repeats
    model.update(context, batch, results(1e-3 / prior[others]) + failures)
    return model.predict(context, candidates), best


@pytest.mark.parametrize(
    "message",
    [
        "build_error: no",
        "build_timeout: stopped",
        "run_crash: SIGSEGV",
        "run_error: the timeout could not be set",
        "LocalBuilder: Timeout, killed after 30 seconds",
        None,
    ],
)
def test_a_failure_that_is_no_timeout_of_a_run_teaches_nothing(pinned, message):
    scores, _ = scores_after_failures(pinned, message)
    np.testing.assert_allclose(scores, pinned[2], rtol=1e-4)


@pytest.mark.parametrize(
    "message",
    [
        "run_timeout: stopped",
        "LocalRunner: Timeout, killed after 30 seconds\n",
        "RPCRunner: Timeout, killed after 10 seconds",
    ],
)
def test_one_timeout_lowers_its_candidate_and_leaves_the_ranking(pinned, message):
    scores, best = scores_after_failures(pinned, message)
    assert scores[best] < 0.95 * pinned[2][best]
    assert kendalltau(scores, pinned[2]).statistic > 0.9


def test_repeated_timeouts_are_believed(pinned):
    scores, best = scores_after_failures(pinned, "run_timeout: stopped", repeats=6)
    assert scores[best] < 0.7 * pinned[2][best]


def test_timeouts_alone_teach_nothing(pinned):
    context, candidates, prior = pinned
    model = loopcast.CostModel(ZEN3)
    model.update(context, candidates, [ms.runner.RunnerResult(None, "run_timeout: stopped")] * 48)
    assert list(model.predict(context, candidates)) == list(prior)


def test_it_forgets_the_oldest_times_of_the_workload_that_has_most(context, candidates):
    other = context_for(module_of("softmax:rows=8,width=64"))
    rare, batch = sample(other, 4), [candidates[i % 48] for i in range(1020)]
    long_run, short_run = loopcast.CostModel(), loopcast.CostModel()
    for model in (long_run, short_run):
        model.update(other, rare, results([1e-5, 2e-5, 4e-5, 3e-5]))
    long_run.update(context, candidates, results(np.linspace(1, 2, 48)))
    for model in (long_run, short_run):
        model.update(context, batch, results(np.linspace(1e-4, 2e-4, len(batch))))
    assert list(long_run.predict(other, rare)) == list(short_run.predict(other, rare))
    without_rare = loopcast.CostModel()
    without_rare.update(context, batch, results(np.linspace(1e-4, 2e-4, len(batch))))
    assert list(long_run.predict(other, rare)) != list(without_rare.predict(other, rare))


def test_weights_are_real_safetensors_and_carry_their_schema(context, candidates, tmp_path):
    tensors = safetensors.numpy.load_file(SHIPPED_WEIGHTS["cpu"])
    with safetensors.safe_open(SHIPPED_WEIGHTS["cpu"], "numpy") as file:
        metadata = file.metadata()
    path = tmp_path / "copy.safetensors"
    safetensors.numpy.save_file(tensors, path, metadata)
    expected = loopcast.CostModel().predict(context, candidates)
    assert list(loopcast.CostModel(weights=path).predict(context, candidates)) == list(expected)
    safetensors.numpy.save_file(tensors, path, {**metadata, "schema": "999"})
    with pytest.raises(
        loopcast.InputError, match=r"copy\.safetensors was trained on feature schema 999"
    ):
        loopcast.CostModel(weights=path)


def test_shipped_weights_fit_the_features_that_the_code_computes():
    """On their own training data: this catches stale weights, and is no measure of quality."""
    rows = read_measurements([ROOT / "data" / "cpu-train.parquet"])
    assert len(rows) >= 15000 and len({row.workload for row in rows}) >= 100
    rows = [row for row in rows if row.workload == "gemm:m=256,n=256,k=256" and row.seconds]
    # The Xeon has only the model's favourites of it, which are all about as fast.
    rows = [row for row in rows if "AMD" in row.hardware]
    corpus, network = Corpus().add(rows), Network.load(SHIPPED_WEIGHTS["cpu"])
    taus = [compare(g.seconds, network.predict(corpus, g))["kendall_tau"] for g in corpus.groups()]
    assert np.mean(taus) > 0.75


def test_one_thread_may_update_a_model_while_another_predicts(context, candidates):
    alone, shared = loopcast.CostModel(), loopcast.CostModel()
    batches = [(candidates[i : i + 4], results([1e-3, 2e-3, 4e-3, 3e-3])) for i in range(0, 24, 4)]
    states = [list(alone.predict(context, candidates))]
    for batch in batches:
        alone.update(context, *batch)
        states.append(list(alone.predict(context, candidates)))
    with ThreadPoolExecutor(1) as pool:
        updating = pool.submit(lambda: [shared.update(context, *batch) for batch in batches])
        while not updating.done():
            assert list(shared.predict(context, candidates)) in states
        updating.result()
    assert list(shared.predict(context, candidates)) == states[-1]
