"""A library with the workload's own signature, from a schedule for given values of its unknowns."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm

from loopcast.base.errors import TvmError, tvm_errors
from loopcast.engine.original import Original
from loopcast.engine.trial import Trial
from loopcast.engine.verify import Untunable, Verifier
from loopcast.lowering.runnable import as_runnable
from loopcast.lowering.schedules import apply_steps
from loopcast.measure.artifacts import remove_artifact
from loopcast.measure.builder import build_all
from loopcast.measure.timing import Kernel
from loopcast.workloads.values import Binding


def _module(binding: Binding, fixed: Mapping[Any, Any], choice: Trial, target: Any) -> tvm.IRModule:
    special = apply_steps(binding.fixing(fixed), choice.steps).mod["main"]
    general = as_runnable(binding.fixing({}), target)["main"]
    return binding.choosing(fixed, special, general)


def general_library(
    binding: Binding,
    choice: Trial,
    original: Original,
    verifier: Verifier | None,
    stack: contextlib.ExitStack,
) -> Path:
    """It takes the schedule for the given integers and any floats, and the original otherwise."""
    try:
        with tvm_errors():
            module = _module(binding, binding.integers, choice, original.target)
    except (TvmError, ValueError):
        # The schedule needs a float's value, as for a factor of 1 that fell away.
        module = _module(binding, binding.constants, choice, original.target)
    (build,) = build_all([(module, original.target)], math.inf)
    stack.callback(remove_artifact, build.path)
    if build.failure:
        raise Untunable(f"its schedule does not build with its unknowns ({build.failure.detail})")
    kernel = Kernel(build.path, original.kernel.signature, scalars=binding.scalars)
    if verifier and (check := verifier.check(kernel)).error is None:
        raise Untunable(f"its schedule cannot be checked with its unknowns ({check.fault})")
    if verifier and check.failure(verifier.tolerance):
        raise Untunable("its schedule is wrong once its sizes and scalars are arguments")
    return build.path
