"""A pretrained, explainable cost model and tuner for Apache TVM MetaSchedule."""

import importlib
from typing import Any

from loopcast.base.errors import InputError, ToolchainError, VerificationError
from loopcast.base.versions import VERSION, require_tvm

__version__ = VERSION

# These load on first use, because importing TVM takes seconds.
_HOMES = {
    "Builder": "measure.builder",
    "CostModel": "model.hooks",
    "FeatureExtractor": "model.hooks",
    "Program": "workloads.program",
    "Runner": "measure.runner",
    "Search": "search.strategy",
    "TaskScheduler": "search.scheduler",
    "apply_edit": "explaining.edits.steps",
    "apply_transcript": "tensorize.traces",
    "compare": "explaining.compare",
    "explain": "explaining.explain",
    "export": "exporting.export",
    "load": "loading.library",
    "register_intrinsics": "tensorize.intrinsics",
    "tune": "tuning.tune",
}

__all__ = ["InputError", "ToolchainError", "VerificationError", "callbacks", "passes"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'loopcast' has no attribute {name!r}")
    require_tvm()
    if name not in _HOMES:
        return importlib.import_module(f"loopcast.{name}")
    return getattr(importlib.import_module(f"loopcast.{_HOMES[name]}"), name)
