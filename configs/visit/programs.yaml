# The programs of a first visit to a GPU, which `make visit` bundles. A hash of its extents puts each
# workload into the training or the test set, as for all GPU data. No shape is one of suite.yaml's.
random: 14
mapped: 16
guided: 6
build_timeout: 8
run_timeout: 2
workloads:
  # float32 products
  - gemm:m=192/640/1536,n=320/1280,k=384/1536
  - gemm:m=384/2048,n=896,k=640,layout=nt/tn,epilogue=bias_relu
  - gemm:m=8/203,n=777/2304,k=415
  - bmm:batch=6/24,size=80/192/320
  # Tensor cores
  - gemm:m=320/1280/3072,n=640/2560,k=512/2304,dtype=float16
  - gemm:m=96/1792,n=1536,k=896/4608,dtype=float16,layout=nt,epilogue=bias_gelu
  - gemm:m=24/509,n=1001/2816,k=1152,dtype=float16,out_dtype=float32,layout=nt
  - gemm:m=448/2304,n=1152,k=768/1920,dtype=bfloat16
  - gemm:m=768,n=1664,k=1408,dtype=bfloat16,layout=nt/tn,out_dtype=float32
  - gemm:m=256/1664,n=896/2048,k=640/2560,dtype=int8,out_dtype=int32,layout=nt
  - gemm:m=160/1152,n=704,k=1280,dtype=uint8,weight_dtype=int8,out_dtype=int32
  - bmm:batch=12/40,size=160/384,dtype=float16
  - bmm:batch=20,size=192/448,dtype=int8,out_dtype=int32,layout=nt
  # Convolutions
  - conv2d:in=48/192,out=96/320,side=18/42,kernel=3
  - conv2d:in=160/384,out=192,side=12/36,batch=4
  - conv2d:in=80,out=160,side=30/60,kernel=3,stride=2,layout=nhwc,epilogue=bias_relu
  - conv2d:in=96/320,out=128/384,side=16/40,kernel=3,batch=4,layout=nhwc,dtype=float16
  - conv2d:in=64/224,out=192,side=24/48,kernel=1/3,dtype=float16
  - conv2d:in=128/256,out=160,side=20/32,kernel=3,layout=nhwc,dtype=int8,out_dtype=int32
  - conv1d:in=256,out=320,length=500,kernel=3,dtype=float32/float16
  - conv3d:in=24,out=48,side=10/16,kernel=3
  - conv2d_transpose:in=64,out=48,side=12/24
  - depthwise:channels=72/288,side=20/48,kernel=3/5,batch=2
  - depthwise:channels=112/384,side=36,stride=1/2,layout=nhwc,dtype=float16
  - pool2d:channels=96,side=40/80,kind=max/avg
  # Rows, and element by element
  - gemv:m=768/5120,k=1536/3072,dtype=float32/float16
  - layernorm:rows=96/640/3072,width=384/1280
  - layernorm:rows=320/2048,width=1536/2560,dtype=float16
  - softmax:rows=160/768/4096,width=200/1536
  - softmax:rows=448/1792,width=640/3072,dtype=float16
  - rmsnorm:rows=128/1536,width=2304,dtype=float32/bfloat16
  - reduce:rows=384/2560,width=1792,over=width/rows
  - transpose:rows=640/2304,width=1152
  - vecadd:n=98304/786432/3145728/1000003,dtype=float32/float16
