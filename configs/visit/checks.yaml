# Whether a GPU agrees with the interpreter: every operator and family, at sizes that no tile
# divides. `make visit` adds the kernels of tests/cases. None of this is trained on.
random: 2
mapped: 8
guided: 1
build_timeout: 8
run_timeout: 2
workloads:
  - vecadd:n=4099,dtype=float32/float16/int8
  - gemm:m=131,n=77,k=203,layout=nn/tt
  - gemm:m=136,n=264,k=328,layout=nn/nt/tn/tt,dtype=float16
  - gemm:m=131,n=77,k=203,dtype=float16/bfloat16,epilogue=bias_gelu
  - gemm:m=256,n=256,k=2048,dtype=float16/bfloat16,out_dtype=float32
  - gemm:m=136,n=264,k=352,layout=nn/nt,dtype=int8/uint8,weight_dtype=int8,out_dtype=int32
  - gemv:m=301,k=1027,dtype=float32/float16
  - bmm:batch=3,size=72,dtype=float32/float16/float64
  - conv1d:in=24,out=40,length=101,dilation=2,dtype=float32/float16
  - conv2d:in=24,out=40,side=19,kernel=3,stride=2,layout=nchw/nhwc,dtype=float32/float16
  - conv3d:in=8,out=24,side=7,dtype=float32/float16
  - conv2d_transpose:in=24,out=16,side=9
  - depthwise:channels=20,side=17,layout=nchw/nhwc
  - pool2d:channels=20,side=17,kind=max/avg
  - layernorm:rows=37,width=1000,dtype=float32/float16
  - rmsnorm:rows=37,width=1001,dtype=float32/bfloat16
  - softmax:rows=37,width=1001,dtype=float32/float16
  - reduce:rows=301,width=203,over=width/rows,kind=sum/max
  - transpose:rows=301,width=203
