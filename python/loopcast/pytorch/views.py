"""Results that are views of other results or of arguments. A library's results share nothing, so
it computes what they are views of, and PyTorch takes the views.
"""

import collections
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

_VIEWING = """
getitem view reshape flatten unflatten squeeze unsqueeze expand t transpose permute movedim select
narrow chunk split unbind detach contiguous to getattr
""".split()  # noqa: SIM905


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", str(node.target))


def _storage(node: Any) -> int | None:
    """Of a tensor, or of the first of a tuple of them."""
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    value = value[0] if isinstance(value, tuple | list) and value else value
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return value.untyped_storage()._cdata if is_dense else None  # type: ignore[union-attr]


def _is_view(node: Node) -> bool:
    """One that can be taken from its first argument and the graph's own."""
    if _name(node) not in _VIEWING or not node.args or _storage(node) != _storage(node.args[0]):
        return False
    return all(each.op == "placeholder" for each in node.all_input_nodes[1:])


def without_views(module: GraphModule) -> tuple[GraphModule, GraphModule | None]:
    """A graph with no such results, and one that gives the results from its arguments and results.

    The second is None if the first is the graph itself.
    """
    nodes, results = module.graph.nodes, module.graph.output_node().args[0]
    arguments = module.graph.find_nodes(op="placeholder")
    holders = collections.Counter(map(_storage, [*arguments, *results]))
    # Operators such as `unsqueeze_` change a tensor's shape after views of it were taken.
    reshapes = any(_name(each).endswith("_") and _name(each)[:-1] in _VIEWING for each in nodes)
    if reshapes or not all(_storage(each) for each in results):
        return module, None
    views, bases = set[Node](), dict[Node, None]()
    for node in results:
        while holders[_storage(node)] > 1 and _is_view(node):
            views.add(node)
            node = node.args[0]
        if node.op != "placeholder":
            bases[node] = None
    if not (views and bases):
        return module, None
    viewing = Graph()
    copies = {
        each: viewing.placeholder(f"value_{n}") for n, each in enumerate([*arguments, *bases])
    }
    for node in filter(views.__contains__, nodes):
        copies[node] = viewing.node_copy(node, copies.__getitem__)
    viewing.output((*map(copies.__getitem__, results),))
    computing, same = Graph(), dict[Node, Node]()
    computing.graph_copy(module.graph, same)
    computing.output((*map(same.__getitem__, bases),))
    return GraphModule(module, computing), GraphModule(module, viewing)
