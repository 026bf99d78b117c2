# Kernels as a model has them, in data/cpu-test.parquet. Nothing is trained or chosen on these.
in_model: true
random: 0
mapped: 8
guided: 10
neighbours: 6
planned: 8
build_timeout: 5
run_timeout: 1
workloads:
  - gemm:m=112,n=896,k=448,epilogue=bias
  - gemm:m=401,n=352,k=704,epilogue=bias_gelu
  - conv2d:in=72,out=432,side=19,layout=nhwc,epilogue=bias_relu
  - conv2d:in=896,out=224,side=8,layout=nhwc,epilogue=bias_relu
  - conv2d:in=3,out=56,side=176,kernel=7,stride=2,layout=nhwc,epilogue=bias_relu
  - conv2d:in=72,out=88,side=38,kernel=3,layout=nhwc,epilogue=bias_relu
  - conv2d:in=208,out=288,side=20,kernel=3,stride=2,layout=nhwc,epilogue=bias_relu
  - depthwise:channels=176,side=26,layout=nhwc,epilogue=bias_relu
  - attention:heads=5,queries=145,keys=145,width=56
  - bottleneck:in=32,channels=128,out=32,side=44
