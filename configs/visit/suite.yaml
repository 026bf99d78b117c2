# The model's top choices, to set beside cuBLAS, cuDNN and PyTorch's own kernels. `make visit` adds
# the products and convolutions of the tensorization suite, in float16. None of this is trained on.
random: 0
guided: 16
build_timeout: 20
run_timeout: 2
workloads:
  - vecadd:n=1048576/16777216
  - gemm:m=768,n=1024,k=512,dtype=float32/float16
  - gemm:m=4096,n=4096,k=4096,dtype=float32/float16/bfloat16
  - gemm:m=4096,n=4096,k=4096,layout=nt,dtype=int8,out_dtype=int32
  - gemm:m=1024,n=1024,k=1024
  - gemv:m=4096,k=4096,dtype=float32/float16
  - bmm:batch=8,size=96
  - bmm:batch=32,size=256,dtype=float32/float16
  - conv2d:in=96,out=128,side=28
  - conv2d:in=128,out=256,side=14,kernel=3
  - conv2d:in=128,out=256,side=14,kernel=3,batch=32,layout=nhwc,dtype=float16
  - depthwise:channels=96,side=28
  - depthwise:channels=160,side=14
  - layernorm:rows=192,width=768
  - layernorm:rows=512,width=4096,dtype=float32/float16
  - softmax:rows=384,width=896
  - softmax:rows=1024,width=2048,dtype=float32/float16
