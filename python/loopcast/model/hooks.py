"""The cost model and the feature extractor, as objects that stock MetaSchedule accepts."""

import os
import weakref

from tvm.s_tir import meta_schedule as ms

from loopcast.base.errors import InputError
from loopcast.base.native import library
from loopcast.model.network import SHIPPED_WEIGHTS
from loopcast.targets.calibration import calibrated_local
from loopcast.targets.devices import Device, describe_device
from loopcast.targets.hardware import usable_cores


class CostModel(ms.CostModel):
    """Scores each candidate with its predicted calls per millisecond.

    It starts from pretrained `weights`, and `update` fits the device's costs to the run's times.
    `threads` is how many threads it works on; the kernel's come from the target's `num-cores`.
    """

    __slots__ = ("__weakref__", "_device", "_weights")

    def __init__(
        self,
        device: Device = None,
        *,
        weights: str | os.PathLike[str] | None = None,
        threads: int | None = None,
    ) -> None:
        described = describe_device(device)
        arguments = (described or calibrated_local() | {"kind": "local"}, threads or usable_cores())
        paths = [os.fspath(path) for path in ([weights] if weights else SHIPPED_WEIGHTS.values())]
        try:
            self.__init_handle_by_constructor__(library.cost_model, paths, *arguments)
        except ValueError as error:
            raise InputError(str(error)) from None
        self._device, self._weights = described, weights
        _LIVING[self.__chandle__()] = self

    def load(self, path: str | os.PathLike[str]) -> None:
        super().load(os.fspath(path))
        self._weights = path

    def save(self, path: str | os.PathLike[str]) -> None:
        super().save(os.fspath(path))


# TVM hands a model on in a new Python object, which knows nothing of ours.
_LIVING: weakref.WeakValueDictionary[int, CostModel] = weakref.WeakValueDictionary()


def find_cost_model(model: ms.CostModel | None) -> CostModel | None:
    return None if model is None else _LIVING.get(model.__chandle__())


class FeatureExtractor(ms.FeatureExtractor):
    """Gives a row for each block, as in `XGBModel(extractor=loopcast.FeatureExtractor())`."""

    def __init__(self, device: Device = None) -> None:
        self.__init_handle_by_constructor__(library.feature_extractor, describe_device(device))
