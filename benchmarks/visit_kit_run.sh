#!/bin/sh
# Runs the GPU tests, and `loopcast tune` itself: sh run FOLDER [OPTIONS OF TUNE]
# It leaves the log and the tuning folders in FOLDER/kit-results.tar.gz. Run it again to resume.
# It keeps the pieces that lie beside it, so they may be sent one at a time. Packing lists them below.
set -u
python=${PYTHON:-python3}
mkdir -p "${1:?name a folder for the results}" && back=$(cd "$1" && pwd)/kit-results.tar.gz || exit 1
shift
[ $# -gt 0 ] || set -- --target cuda --trials 16
kit=$(cd "$(dirname "$0")" && pwd)
pieces=$(sed -n 's/^# piece //p' "$0")
site=${TMPDIR:-/tmp}/loopcast-kit-$(id -u)-$(echo "$pieces" | cksum | cut -d' ' -f1)

if ! $python -c "import ml_dtypes, numpy, pyarrow, pytest, rich, typer, typing_extensions, yaml"; then
  echo "run: the kit has only TVM and loopcast. Install that package for $python." >&2
  exit 1
fi
[ -d "$site" ] || mkdir -m 700 "$site"
[ -O "$site" ] && cd "$site" || exit 1
if [ ! -e unpacked ]; then
  missing=
  for name in loopcast.tar.xz tvm.1 tvm.2; do
    [ -e $name ] && continue
    [ -e "$kit/$name" ] || { missing="$missing $name" && continue; }
    if ! echo "$pieces" | grep -qxF "$(cd "$kit" && cksum $name)"; then
      echo "run: $kit/$name is cut short, or belongs to another kit. Send it again." >&2
      exit 2
    fi
    cp "$kit/$name" arriving && mv arriving $name || exit 1
  done
  [ -z "$missing" ] || { echo "Still to be sent:$missing. Then run this again." && exit 3; }
  cat tvm.1 tvm.2 >tvm.tar.xz || exit 1
  for archive in *.tar.xz; do $python -m tarfile --filter data -e "$archive" . || exit 1; done
  mkdir -p results && touch unpacked
fi
# TVM needs CUDA's runtime, which is in the toolkit, or else in PyTorch's packages.
packaged=$($python -c "import sysconfig; print(sysconfig.get_path('purelib'))")/nvidia/cu13/lib
export PYTHONPATH="$site" PYTHONUNBUFFERED=1
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${CUDA_HOME:-/usr/local/cuda}/lib64:$packaged"
failed=0

# After each step the results are packed, so that a kill leaves the earlier ones'.
step() {
  { "$@" 2>&1; echo $? >status; } | tee -a results/log
  [ "$(cat status)" -eq 0 ] || failed=1
  tar -czf "$back.new" --exclude=module.so results && mv "$back.new" "$back"
}

step $python -m loopcast doctor
step $python -m pytest -q tests/python/tuning/test_gpu.py tests/python/bundles/test_real_gpu.py
for workload in ${WORKLOADS:-gemm:m=4096,n=4096,k=4096,dtype=float16 gemm:m=4096,n=4096,k=4096 \
  conv2d:in=128,out=256,side=14,kernel=3,batch=32,layout=nhwc,dtype=float16 \
  softmax:rows=1024,width=2048 layernorm:rows=512,width=4096}; do
  step $python -m loopcast tune "$workload" --out "results/$(echo "$workload" | tr ':,=' '---')" "$@"
done
echo "Bring back $back."
exit $failed
