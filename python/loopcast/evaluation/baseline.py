"""TVM's XGBModel, with TVM's own features."""

import itertools
import weakref
from collections.abc import Iterable, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.cost_model import xgb_model

from loopcast.base.progress import Progress
from loopcast.formats.measurements import Measurement
from loopcast.lowering.schedules import replay
from loopcast.lowering.stock_rules import without_intrinsics
from loopcast.model.corpus import Corpus, Group
from loopcast.targets.hardware import usable_cores

# Extracting features replays each trace, which is slow, so they are cached for each corpus.
_KNOWN_FEATURES: MutableMapping[Corpus, dict[int, np.ndarray]] = weakref.WeakKeyDictionary()


def _extract(context: ms.TuneContext, row: Measurement) -> np.ndarray:
    candidate = ms.MeasureCandidate(replay(row.module, row.trace), [])
    (matrix,) = ms.feature_extractor.PerStoreFeature().extract_from(context, [candidate])
    # A program that only fills a buffer gets no feature row, and XGBModel needs at least one.
    rows = matrix.numpy() if matrix.shape[0] else np.zeros((1, matrix.shape[1]))
    return rows.astype("float32")


def stock_features(
    corpus: Corpus, rows: Iterable[Measurement], groups: Iterable[Group], progress: Progress
) -> dict[int, np.ndarray]:
    """TVM's per-store features of the groups' programs, by their indices in the corpus."""
    features = _KNOWN_FEATURES.setdefault(corpus, {})
    wanted = {int(number) for group in groups for number in group.numbers} - set(features)
    total = len(features) + len(wanted)
    with without_intrinsics():  # The features ask the target only whether it is a GPU.
        target = tvm.target.Target("nvidia/nvidia-a100" if corpus.is_gpu else "llvm")
        context = ms.TuneContext(target=target, num_threads=1)
    chosen = (entry for entry in corpus.numbered(rows) if entry[0] in wanted)
    with ThreadPoolExecutor(usable_cores()) as pool:
        while batch := dict(itertools.islice(chosen, 64)):
            extracted = pool.map(_extract, itertools.repeat(context), batch.values())
            features.update(zip(batch, extracted, strict=True))
            progress.stage("Extracting TVM's features", len(features), total)
    return features


class Stock:
    """Trained once on all groups, as `XGBModel.update` trains after the last of them."""

    def __init__(self, features: dict[int, np.ndarray], groups: Sequence[Group], seed: int) -> None:
        self._features = features
        config = xgb_model.XGBConfig(seed=seed)
        self._model: Any = ms.cost_model.XGBModel(config=config, num_tuning_cores=usable_cores())
        timed = [each for group in groups if len((each := group.timed()).numbers)]
        self._model._train(
            xs=[features[number] for group in timed for number in group.numbers],
            ys=np.concatenate([group.seconds.min() / group.seconds for group in timed]),
        )

    def predict(self, group: Group) -> np.ndarray:
        """Pseudo-times in the order of XGBModel's scores, which are not times themselves."""
        scores = self._model._predict([self._features[number] for number in group.numbers])
        return np.exp(-scores.astype("float64"))
