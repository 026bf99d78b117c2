"""The model's predicted time for a program on one machine, by cause. src/explain computes it."""

import json
import os
from collections.abc import Sequence
from typing import Any

from tvm.target import Target

from loopcast.base.errors import InputError
from loopcast.base.native import library
from loopcast.base.versions import VERSION
from loopcast.explaining.subjects import Subject
from loopcast.lowering.runnable import as_runnable
from loopcast.measure.machine import Machine, find_machine, foreign_cpu
from loopcast.model.network import Network
from loopcast.targets.devices import Device, describe_device
from loopcast.targets.hardware import describe_local, target_settings, target_threads
from loopcast.workloads.program import Program

# Of the results of `explain` and `compare`. It rises when a key goes, or changes its meaning.
FORMAT = 1


def choose_machine(
    subjects: list[Subject],
    target: Any,
    device: Device,
    threads: int | None,
    rpc: str | None,
    rpc_key: str | None,
) -> Machine:
    """The machine that the options name; else a tuning folder's; else a GPU or this CPU."""
    tuned = next((each.summary for each in subjects if each.summary), None)
    bound = next((each for each in subjects if each.is_for_gpu), None)
    described = describe_device(device or None)
    if not (target or device):
        target = tuned["target"] if tuned else bound and "cuda"
        described = tuned["hardware"] if tuned else None
    kind = target_settings(target)["kind"] if target else (described or {}).get("kind")
    if bound and kind not in ("cuda", "gpu"):
        raise InputError(f"{bound.name} binds loops to a GPU's threads. Name a GPU with --device.")
    if described and described.get("kind") != "gpu" and not rpc:
        if described["name"] != describe_local()["name"]:
            return foreign_cpu(target, described, threads)
        described = described if device else None
    return find_machine(target, described, [threads], rpc, rpc_key)


class Explainer:
    def __init__(self, machine: Machine, weights: str | os.PathLike[str] | None = None) -> None:
        self.machine = machine
        self.target: Target = machine.targets[0]
        self.threads = target_threads(self.target)
        self.device = machine.device or machine.hardware
        self._network = Network.for_target(self.target, weights)

    def account(self, program: Program) -> dict[str, Any]:
        try:
            text = library.explain(self._network.handle, program._nest, self.target, self.device)
        except ValueError as error:
            raise InputError(str(error)) from None
        return json.loads(str(text))

    def model_account(
        self,
        kernels: list[Subject],
        sites: Sequence[tuple[float, ...]],
        layers: int,
        measured: tuple[float | None, float | None],
    ) -> dict[str, Any]:
        """A whole model's. src/tvm/explain.c describes the `sites`, and what is `measured`."""
        modules = (
            k.module if k.is_for_gpu else as_runnable(k.module, self.target) for k in kernels
        )
        programs = [*map(Program, modules)]
        counts = [Program(each.origin or each.module).counts() for each in kernels]
        defined = [sum(each.operations.values()) for each in counts]
        where = self._network.handle, [each._nest for each in programs], self.target, self.device
        try:
            text = library.explain_model(*where, defined, sites, layers, measured)
        except ValueError as error:
            raise InputError(str(error)) from None
        return json.loads(str(text)) | {"estimated": not all(each.exact for each in counts)}

    def seconds(self, source: Any) -> float:
        return self.account(Program(source))["predicted_seconds"]

    def explain(self, source: Any) -> dict[str, Any]:
        """The predicted time by cause, with the edges of the program's graph."""
        program = Program(source)
        account, graph = self.account(program), program.graph(self.target, self.device)
        edges = [[int(a), int(b), graph.edge_kinds[kind]] for a, b, kind in graph.edges]
        return {**account, "estimated": not program.counts().exact, "edges": edges}

    def describe(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "loopcast": VERSION,
            "device": self.device["name"],
            "threads": self.threads,
            "target": json.loads(str(self.target)),
        }
