"""Quantized models on the integer intrinsics.

Reading guide: rewrite.py brings every form of a quantized model to products of centred bytes,
before anything else rewrites the graph. steps.py has the operators that it puts around them. Once
images have their channels last, products.py gives each product the kernel that suits the target
and its weights. It may take the short cuts of pairs.py and winograd.py, which are exact.
"""

from loopcast.graph.quantized.products import on_intrinsics
from loopcast.graph.quantized.rewrite import in_integers
from loopcast.graph.quantized.steps import without_barriers

__all__ = ["in_integers", "on_intrinsics", "without_barriers"]
