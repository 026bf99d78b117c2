import collections

import numpy as np
import pytest
import tvm
from tvm import relax

from loopcast.graph.bindings import operator_of, shape_of
from loopcast.graph.onnx_file import read_onnx
from loopcast.graph.prepare import lower_plainly, prepare
from loopcast.graph.rewriting import tidied
from loopcast.graph.sites import find_sites
from loopcast.graph.tracing import Tracer
from small_models import Graph, image_model
from support import CPU


def sites_of(path, rewrite=lambda module: module):
    tracer, module = Tracer(), read_onnx(path, {})
    tracer.see(module)
    module = prepare(rewrite(module), CPU, tracer)
    return find_sites(module, tracer.finish(module))


def positions(sites, word=""):
    return [[n.position for n in each.nodes] for each in sites if word in each.use.callee.name]


def test_fused_and_folded_nodes_go_with_their_kernels(tmp_path):
    sites = sites_of(image_model(tmp_path / "m.onnx"))
    assert positions(sites) == [[1], [1, 2, 3], [4, 5, 6], [7], [8], [9], [10]]
    assert sites[-1].nodes[0] == (10, "Gemm", "n9")
    assert sites[-1].use[1:] == (4 * (7 * 20 + 7), 32)


def test_a_name_need_not_be_utf8(tmp_path):
    graph = Graph()
    y = graph("Relu", graph.input("x", [4]))
    graph.nodes[0].name = "name"
    path = graph.save(tmp_path / "m.onnx", y)
    path.write_bytes(path.read_bytes().replace(b"name", b"n\0\xffe"))
    assert sites_of(path)[0].nodes == [(1, "Relu", "n\0\ufffde")]


def test_weights_tell_apart_convolutions_that_all_lose_their_variables(tmp_path):
    graph = Graph()
    x = graph.input("x", [1, 4, 6, 6])

    def folded(x, outputs, inputs):
        return graph.batch_norm(graph("Conv", x, graph.weight(outputs, inputs, 1, 1)), outputs)

    y = graph("Add", folded(folded(x, 8, 4), 4, 8), folded(x, 4, 4))
    sites = sites_of(graph.save(tmp_path / "m.onnx", y))
    own = [[n.position for n in s.nodes if n.operator == "Conv"] for s in sites]
    assert sorted(e for e, s in zip(own, sites, strict=True) if "conv" in s.use.callee.name) == [
        [1],
        [3],
        [5],
    ]


def test_operators_tell_apart_what_quantizing_has_rewritten(tmp_path):
    graph = Graph()
    grid = graph.constant(0.1), graph.constant(3, "uint8")

    def rounded(x):
        return graph("DequantizeLinear", graph("QuantizeLinear", x, *grid), *grid)

    x = graph("MaxPool", rounded(graph.input("x", [1, 32, 16, 16])), kernel_shape=[1, 2])
    weights = graph("DequantizeLinear", graph.constant(np.ones((32, 32, 3, 3)), "int8"), grid[0])
    y = rounded(graph("Conv", rounded(x), weights, pads=[1] * 4))
    sites = sites_of(graph.save(tmp_path / "m.onnx", y))
    (pooling,) = positions(sites, "pool")
    assert 3 in pooling and 7 not in pooling and any(7 in each for each in positions(sites))


@relax.expr_functor.mutator
class Halving(relax.PyExprMutator):
    """Makes two products of one, with other weights."""

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        if operator_of(call) != "matmul":
            return call
        halves = np.split(call.args[1].value.numpy(), 2, 1)
        return relax.op.concat([relax.op.matmul(call.args[0], relax.const(h)) for h in halves], 1)


@relax.expr_functor.mutator
class Attending(relax.PyExprMutator):
    """Makes one kernel of a product, a softmax and a product. It computes something else."""

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        softmax = self.lookup_binding(call.args[0]) if operator_of(call) == "matmul" else None
        if operator_of(softmax) != "nn.softmax":
            return call
        operands = *self.lookup_binding(softmax.args[0]).args, call.args[1]

        def attention(*tensors):
            return tvm.te.compute(shape_of(call), lambda *i: sum(t[i] for t in tensors))

        return self.builder_.call_te(attention, *operands)


def rewriting(kind):
    def rewrite(module):
        mutator = kind(module)
        mutator.builder_.update_func(
            module.get_global_var("main"), mutator.visit_expr(module["main"])
        )
        return tidied(mutator.builder_.get())

    return rewrite


def test_an_unknown_rewrite_may_make_several_kernels_of_a_node(tmp_path):
    graph = Graph()
    x = graph("MatMul", graph.input("x", [4, 8]), graph.weight(8, 8))
    path = graph.save(tmp_path / "m.onnx", graph("MatMul", x, graph.weight(8, 8)))
    assert positions(sites_of(path, rewriting(Halving)), "matmul") == [[1], [1], [2], [2]]


def test_an_unknown_rewrite_may_make_one_kernel_of_several_nodes(tmp_path):
    graph = Graph()
    q, k, v = (graph("MatMul", graph.input(n, [8, 8]), graph.weight(8, 8)) for n in "qkv")
    x = graph("MatMul", graph("Softmax", graph("MatMul", q, k)), v)
    path = graph.save(tmp_path / "m.onnx", graph("Softmax", x))
    sites = sites_of(path, rewriting(Attending))
    (attention,) = positions(sites, "attention")
    assert {4, 5, 6} <= {*attention} and positions(sites, "softmax") == [[7]]
    assert sorted(n for each in positions(sites) for n in each) == [*range(1, 8)]


def test_a_loops_kernels_are_its_nodes_with_all_their_calls(tmp_path):
    graph = Graph()
    x = graph("Relu", graph.input("x", [11, 1, 4]))
    y = graph("RNN", x, graph.weight(1, 6, 4), graph.weight(1, 6, 6), hidden_size=6)
    sites = sites_of(graph.save(tmp_path / "m.onnx", y))
    calls = collections.Counter()
    for each in sites:
        calls[(*(node.operator for node in each.nodes),)] += each.calls * (
            "tanh" in each.use.callee.name
        )
    assert +calls == {("RNN",): 11}


@pytest.mark.parametrize("is_fused", [True, False])
def test_in_a_relax_module_each_call_is_a_node(is_fused):
    x, builder = relax.Var("x", relax.TensorType([4, 4], "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            product = builder.emit(relax.op.matmul(x, x), "product")
            result = builder.emit_output(relax.op.exp(product), "result")
        builder.emit_func_output(result)
    (tracer := Tracer()).see(module := builder.get())
    module = prepare(module, CPU, tracer) if is_fused else lower_plainly(module, CPU)
    names = [[n.name for n in each.nodes] for each in find_sites(module, tracer.finish(module))]
    assert names == ([["product", "result"]] if is_fused else [["product"], ["result"]])
