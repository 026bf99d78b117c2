# The shipped CPU weights. Run from the repository's root: loopcast train --config configs/cpu.yaml
data: [data/cpu-train.parquet]
out: python/loopcast/weights/cpu.safetensors
# The settings were chosen with a quarter of these workloads held out. The shipped weights then take
# in all of them.
steps: 12000
validation: 0
time_weight: 1.5
drift: 0.8
jitter: 0.1
