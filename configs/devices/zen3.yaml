# A CPU for --device: the AMD EPYC (Zen 3) that the shipped weights were measured on, as probed.
clock_hz: 2.445e9
vector_bytes: 32
vector_registers: 16
line_bytes: 64
l1_bytes: 32768
l2_bytes: 524288
l3_bytes: 33554432
