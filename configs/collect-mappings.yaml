# The tensorized programs in data/cpu-train.parquet. No shape is one of the benchmarks', or a layer
# of ResNet, MobileNet or MiniLM. Its passes had these flags, and the model was trained again before
# each that has --guided:
#   none; --guided 12; --guided 20 --seed 1; --threads 2 --mapped 5 --guided 11
#   for "mcpu": "haswell": --mapped 12; --mapped 12 --guided 8
random: 0
mapped: 20
build_timeout: 4
run_timeout: 1
workloads:
  - gemm:m=384,n=640,k=320
  - conv2d:in=48,out=96,side=42,kernel=3
  - conv2d:in=320,out=384,side=6,kernel=3
  - gemm:m=203,n=777,k=415
  - conv2d:in=80,out=160,side=36,stride=2
  - conv2d:in=160,out=192,side=12,kernel=3,epilogue=bias_relu
  - gemm:m=192,n=320,k=448,dtype=uint8,weight_dtype=int8,out_dtype=int32
  - conv2d:in=4,out=48,side=160,kernel=5,stride=2
  - gemm:m=640,n=512,k=2048
  - conv2d:in=96,out=128,side=42,kernel=3,stride=2
  - gemm:m=24,n=640,k=96
  - conv2d:in=96,out=64,side=48
  - depthwise:channels=112,side=24,layout=nhwc
  - gemm:m=2048,n=32,k=192
  - conv2d:in=192,out=320,side=18,kernel=3,stride=2
  - gemm:m=160,n=576,k=320,layout=nt,epilogue=bias
  - conv2d:in=64,out=96,side=21,kernel=3,layout=nhwc
  - gemm:m=1,n=1280,k=768,layout=nt
  - conv2d:in=384,out=640,side=10,stride=2
  - gemm:m=768,n=384,k=24
  - conv2d:in=128,out=96,side=32,kernel=3
  - gemm:m=97,n=530,k=271,dtype=uint8,weight_dtype=int8,out_dtype=int32
  - conv1d:in=256,out=320,length=500,kernel=3,dilation=2
  - gemm:m=896,n=1280,k=512
  - conv2d:in=32,out=64,side=70,kernel=3,epilogue=relu
  - conv2d:in=448,out=256,side=9,kernel=3
  - bmm:batch=10,size=144,layout=nt
  - conv2d:in=192,out=96,side=20,layout=nhwc,epilogue=bias_relu
  - gemm:m=61,n=2000,k=512
  - conv2d:in=3,out=96,side=126,kernel=7,stride=2
  - gemm:m=320,n=448,k=512,layout=tn
  - conv2d:in=224,out=224,side=15,kernel=3
  - conv2d:in=48,out=64,side=30,kernel=3,dtype=uint8,weight_dtype=int8,out_dtype=int32
  - conv2d:in=48,out=192,side=60,stride=2
  - gemm:m=256,n=256,k=4096
  - conv2d:in=96,out=96,side=24,kernel=3,groups=3
  - gemm:m=4,n=2048,k=640
  - conv2d:in=40,out=80,side=64,kernel=3,stride=2
  - gemm:m=509,n=251,k=128,epilogue=bias_relu
  - conv2d:in=160,out=320,side=21
  - conv2d_transpose:in=64,out=48,side=12
  - gemm:m=640,n=768,k=1280,dtype=uint8,weight_dtype=int8,out_dtype=int32
  - conv2d:in=128,out=192,side=16,kernel=3,stride=2,layout=nhwc,epilogue=bias_relu
  - gemm:m=1536,n=48,k=512
  - conv2d:in=96,out=160,side=27,kernel=3,dilation=2
  - bmm:batch=20,size=48
  - conv2d:in=256,out=384,side=22,stride=2
  - gemm:m=96,n=1024,k=1536,layout=nt
  - conv2d:in=112,out=128,side=35,kernel=3
  - gemm:m=40,n=384,k=64,dtype=uint8,weight_dtype=int8,out_dtype=int32
  - depthwise:channels=72,side=48
  - conv2d:in=384,out=448,side=14,kernel=3,stride=2
  - gemm:m=1200,n=1200,k=300
  - conv2d:in=16,out=32,side=96,kernel=3,layout=nhwc
  - gemm:m=8,n=384,k=1024,layout=nt
  - conv2d:in=64,out=256,side=13,kernel=5,batch=2
