"""Quick libraries for the tests of the model check: prepared, but with no schedule."""

import itertools

import onnx

from loopcast.checking.check import ModelCheck
from loopcast.checking.source import load_source
from loopcast.graph.prepare import export, prepare
from loopcast.measure.executor import LOCAL_CPU
from support import CPU

_numbers = itertools.count()


def compiler(folder):
    def compile(module):
        path = folder / f"library{next(_numbers)}.so"
        export(prepare(module, CPU), CPU, path)
        return path

    return compile


def library_of(model, folder, **options):
    return compiler(folder)(load_source(model, **options).import_module())


def check_of(model, folder, **options):
    return ModelCheck(load_source(model, **options), folder)


def judge(check, library):
    return check.judge(library, LOCAL_CPU, 1, timed=False)


def with_weight(path, name, change):
    """A copy of the model in which `change` has been applied to one weight."""
    model = onnx.load(path)
    (weight,) = [each for each in model.graph.initializer if each.name == name]
    values = onnx.numpy_helper.to_array(weight)
    weight.CopyFrom(onnx.numpy_helper.from_array(change(values).astype(values.dtype), name))
    onnx.save(model, changed := path.with_name(f"changed{next(_numbers)}.onnx"))
    return changed
