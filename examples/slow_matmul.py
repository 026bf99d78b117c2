"""A matrix product with a schedule that looks sound, and is slow."""

from tvm import te
from tvm.s_tir import Schedule

A, B = te.placeholder((256, 256), name="A"), te.placeholder((256, 256), name="B")
k = te.reduce_axis((0, 256), "k")
C = te.compute((256, 256), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")

sch = Schedule(te.create_prim_func([A, B, C]))
rows, columns, depth = sch.get_loops(sch.get_sblock("C"))
outer, inner = sch.split(rows, [None, 8])
sch.reorder(outer, columns, depth, inner)
sch.vectorize(inner)
