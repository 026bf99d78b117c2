"""From a model's operators to fused kernels, and from those to an executable."""

import functools
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import relax
from tvm.relax import transform
from tvm.relax.backend.cpu_generic import pipeline as cpu_generic
from tvm.target import Target

from loopcast.base.cleanup import scratch_folder
from loopcast.base.errors import TvmError, gist, tvm_errors
from loopcast.graph.assertions import without_assertions
from loopcast.graph.bindings import BUILDING, calls_of, operator_of, relax_functions, sizes_of
from loopcast.graph.extrema import EXTREMA
from loopcast.graph.folding import has_constant_calls
from loopcast.graph.fusion import with_algorithms
from loopcast.graph.layouts import with_layouts
from loopcast.graph.legalize import legalize, legalize_constant_calls
from loopcast.graph.narrow_floats import in_float32
from loopcast.graph.operators import DEFINITIONS
from loopcast.graph.patterns import with_range_patterns
from loopcast.graph.quantized import in_integers, on_intrinsics, without_barriers
from loopcast.graph.ranged_products import with_direct_products
from loopcast.graph.simplify import simplify
from loopcast.graph.tracing import Tracer
from loopcast.lowering.algorithms.programs import Algorithms
from loopcast.lowering.cuda import DeviceCode, building_for
from loopcast.lowering.inlining import with_annotations
from loopcast.lowering.llvm import compiled_by
from loopcast.lowering.piece_tables import SIZE_CHECK, compile_tables, size_check
from loopcast.lowering.runnable import as_runnable
from loopcast.lowering.safety import CPU_CHECK, PIPELINE, write_cpu_check
from loopcast.lowering.toolchain import c_compiler, link_shared
from loopcast.lowering.widening import has_narrow_sums, widened

# Vectors then run along the channels, which unlike an image's width are mostly a multiple of them.
# On a GPU that makes a window's rows plain copies, which can be asynchronous.
# TVM lowers a transposed convolution only with its channels first.
_CHANNELS_LAST = {
    "relax.nn.conv2d": ["NHWC", "HWIO"],
    "relax.nn.conv2d_transpose": ["NCHW", "IOHW"],
}
# The search applies schedules in C to kernels of up to 64 blocks, and an operator may have several.
_MOST_FUSED = 24


def _run(module: tvm.IRModule, target: Target, passes: list[Any]) -> tvm.IRModule:
    with BUILDING, target:
        for each in passes:
            module = each(module)
    return module


def _plain_operators(target: Target) -> list[Any]:
    passes = [transform.DecomposeOpsForInference(), *cpu_generic.library_dispatch_passes(target)]
    return [without_assertions, *passes] if target.kind.name == "cuda" else passes


def _fold_constants(module: tvm.IRModule) -> tvm.IRModule:
    if not has_constant_calls(module):
        return module
    return transform.FoldConstant()(legalize_constant_calls(module, DEFINITIONS))


def _channels_last(module: tvm.IRModule) -> tvm.IRModule:
    if not any(operator_of(each) == "nn.conv2d" for each in calls_of(module)):
        return module
    try:
        with tvm_errors():
            return simplify(transform.ConvertLayout(_CHANNELS_LAST)(module))
    except TvmError as error:  # It refuses some operators, where it could convert back.
        logging.getLogger("loopcast").warning("Images keep their layout: %s", gist(error))
        return module


def _fuse(module: tvm.IRModule) -> tvm.IRModule:
    with tvm.transform.PassContext(config={"relax.FuseOps.max_depth": _MOST_FUSED}):
        return transform.FuseOps()(module)


def _without_rule(block: Any) -> Any:
    """TVM names a special rule for pooling, and then warns that it has none."""
    if "schedule_rule" not in block.annotations:
        return block
    marks = {key: value for key, value in block.annotations.items() if key != "schedule_rule"}
    return with_annotations(block, marks)


def _without_rules(module: tvm.IRModule) -> tvm.IRModule:
    for name, function in module.functions_items():
        if isinstance(function, tvm.tirx.PrimFunc):
            module[name] = tvm_ffi.structural_map(function, (tvm.s_tir.SBlock, _without_rule))
    return module


def _with_wide_sums(module: tvm.IRModule) -> tvm.IRModule:
    """TVM adds float16 up in float16, where a long sum stops growing."""
    for name, function in module.functions_items():
        is_ours = (
            isinstance(function, tvm.tirx.PrimFunc) and "tirx.is_scheduled" not in function.attrs
        )
        if is_ours and has_narrow_sums(function) and (wide := widened(function)) is not None:
            module[name] = wide
    return module


def prepare(
    module: tvm.IRModule,
    target: Target,
    tracer: Tracer | None = None,
    algorithms: Algorithms | None = None,
) -> tvm.IRModule:
    """Leaves calls of fused TIR functions.

    If the caller keeps no reference to `module`, at most two copies of a weight are alive at once.
    """
    passes: list[Any] = [functools.partial(f, target=target) for f in (in_float32, in_integers)]
    passes += [simplify, *_plain_operators(target), _fold_constants, simplify, _channels_last]
    passes += [functools.partial(on_intrinsics, target=target)]
    passes += [with_direct_products, functools.partial(legalize, own=DEFINITIONS)]
    passes += [transform.AnnotateTIROpPattern(), with_range_patterns, transform.FoldConstant()]
    passes += [
        _fuse,
        transform.FuseTIR(),
        without_barriers,
        transform.DeadCodeElimination(),
        _without_rules,
        _with_wide_sums,
        functools.partial(with_layouts, target=target),
        functools.partial(with_algorithms, target=target, algorithms=algorithms or Algorithms()),
    ]
    for each in passes:  # One by one, or this frame would keep the first weights alive.
        if tracer:
            tracer.see(module)
        module = _run(module, target, [each])
    return module


def lower_plainly(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    """Each operator as TVM defines it, with no rewrite of ours but that maxima keep a NaN."""
    return _run(module, target, [*_plain_operators(target), transform.LegalizeOps(EXTREMA)])


def _with_host_code(module: tvm.IRModule) -> tvm.IRModule:
    """With no function of its own, TVM would export the executable as slow-to-compile C source."""
    if not any(isinstance(each, tvm.tirx.PrimFunc) for each in module.functions.values()):
        empty = tvm.tirx.PrimFunc([], tvm.tirx.Evaluate(0))
        module["loopcast_host"] = empty.with_attr("global_symbol", "loopcast_host")
    return module


def _with_checks(module: tvm.IRModule, of_sizes: bool) -> tvm.IRModule:
    """It comes last, as a pass would drop a call whose result is not used."""

    def check(name: str, arguments: Any) -> Any:
        call = tvm.ir.Call(relax.ExternFunc(name), arguments, ty_args=[relax.TupleType([])])
        return relax.VarBinding(relax.Var("_", relax.TupleType([])), call)

    for name, function in relax_functions(module):
        is_ranged = of_sizes and name.name_hint == "main"
        sizes = [check(SIZE_CHECK, function.params)] if is_ranged else []
        first = relax.BindingBlock([check(CPU_CHECK, []), *sizes])
        body = relax.SeqExpr([first, *function.body.blocks], function.body.body)
        module[name] = relax.Function(function.params, body, function.ret_ty, False, function.attrs)
    return transform.Normalize()(module)


def _with_default_schedules(module: tvm.IRModule, target: Target) -> tvm.IRModule:
    """Those that a task's original is checked with. TVM's own pass fails on two statements."""
    for name, function in module.functions_items():
        if isinstance(function, tvm.tirx.PrimFunc) and "tirx.is_scheduled" not in function.attrs:
            bound = as_runnable(tvm.IRModule({"main": function}), target)["main"]
            module[name] = bound.with_attr("tirx.is_scheduled", True)
    return module


def _compiled_imports(
    executable: Any, target: Target, folder: Path, device_modules: Sequence[bytes]
) -> Path:
    try:
        return DeviceCode(executable.mod, target).write_source(folder, device_modules)
    except ValueError as error:
        raise TvmError(str(error)) from error


def export(
    module: tvm.IRModule,
    target: Target,
    path: Path,
    extras: Sequence[Path] = (),
    device_modules: Sequence[bytes] = (),
    tables: Sequence[str] = (),
) -> None:
    """Compiles a lowered module, and links it with the objects and sources in `extras`, and with
    the `tables` of its kernels that run in pieces or on views.

    On a GPU, functions with no schedule get TVM's default one.
    """
    is_gpu, inputs = target.kind.name == "cuda", module["main"].params
    sizes = size_check({str(each.name): sizes_of(each) or [] for each in inputs})
    passes = [transform.RewriteDataflowReshape(), transform.DeadCodeElimination()]
    passes += [functools.partial(_with_default_schedules, target=target)] if is_gpu else []
    passes += [*cpu_generic.dataflow_lower_passes(target), *cpu_generic.finalize_passes(target)]
    passes += [_with_host_code] if extras or not is_gpu else []
    passes += [] if is_gpu else [functools.partial(_with_checks, of_sizes=bool(sizes))]
    with building_for(module, target):
        lowered, pipelines = (
            _run(module, target, passes),
            {"relax_pipeline": None, "tir_pipeline": PIPELINE},
        )
        executable = compiled_by(functools.partial(relax.build, lowered, **pipelines), target)
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as objects:
        imports = is_gpu and _compiled_imports(executable, target, Path(objects), device_modules)
        own = [*filter(None, [*tables, sizes])]
        check = [] if is_gpu else [write_cpu_check(target, Path(objects), is_kernel=False)]
        check += [compile_tables(own, target, Path(objects))] if own else []
        executable.export_library(
            str(path),
            addons=[*map(str, [*extras, *check])],
            workspace_dir=objects,
            fcompile=link_shared,
            cc=c_compiler(target),
            fpack_imports=(lambda *_: str(imports)) if imports else None,
            options=["-Wl,--build-id=none"],  # It would hash all the weights.
        )
