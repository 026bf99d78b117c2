# The sweep behind data/cpu-test.parquet: for benchmarks only, never for training or settings.
# One pass had no flags. The calibrated ones had --threads 1 --random 16, and the seeds 5 and 6.
random: 48
threads: [1, 2]
build_timeout: 10
run_timeout: 3
workloads:
  - vecadd:n=1048576
  - gemm:m=768,n=1024,k=512
  - bmm:batch=8,size=96
  - conv2d:in=96,out=128,side=28
  - conv2d:in=128,out=256,side=14,kernel=3
  - depthwise:channels=96,side=28,kernel=3
  - depthwise:channels=160,side=14,kernel=3
  - layernorm:rows=192,width=768
  - softmax:rows=384,width=896
  - conv3d:in=8,out=16,side=12,kernel=3
  - conv3d:in=16,out=16,side=8,kernel=3,layout=nhwc
  - rmsnorm:rows=96,width=576
  - rmsnorm:rows=24,width=2048
  - gemv:m=1024,k=1024
  - gemv:m=256,k=1024
