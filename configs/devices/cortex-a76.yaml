# A CPU for --device: the Cortex-A76 of a Raspberry Pi 5. Its figures are recalled, and not probed.
target: '{"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76", "num-cores": 4}'
clock_hz: 2.4e9
vector_bytes: 16
vector_registers: 32
l1_bytes: 65536
l2_bytes: 524288
l3_bytes: 2097152
