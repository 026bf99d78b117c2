#!/bin/sh
# Packs TVM, loopcast and its tests for a GPU's machine that has no network:
#   visit_kit.sh FOLDER PYTHON_VERSION_THERE
# TVM's archive takes minutes, and is kept for as long as its version stays. It is in two halves,
# for a machine that limits what can be sent at once.
set -eu
pip=${PIP:-python3 -m pip}
mkdir -p "$1" && kit=$(cd "$1" && pwd) && cd "$(dirname "$0")/.."
stage=$(mktemp -d) && trap 'rm -rf "$stage"' EXIT
pins=$(sed -n 's/^  "\(apache-tvm.*\)",$/\1/p' pyproject.toml)

install() {
  $pip install --quiet --disable-pip-version-check --no-deps --no-compile "$@"
}

# What TVM's halves were made from, and whether they are whole.
state() {
  echo "$pins $1" && (cd "$kit" && cksum tvm.1 tvm.2) 2>&1 || true
}

if ! state "$2" | cmp -s - "$kit/.tvm"; then
  # shellcheck disable=SC2086
  install --target "$stage/tvm" --only-binary=:all: --python-version "$2" $pins
  (cd "$stage/tvm" && rm -rf bin tvm*/3rdparty tvm*/include tvm*/src)
  # Nearly all is one library of 250 MB. A filter for machine code, and a window over all of it.
  tar -cf - -C "$stage/tvm" . | xz --x86 --lzma2=preset=9,dict=256MiB,pb=0,lc=4 >"$stage/packed"
  split --number=2 --numeric-suffixes=1 --suffix-length=1 "$stage/packed" "$kit/tvm."
  state "$2" >"$kit/.tvm"
fi
install --target "$stage/loopcast" .
tar -cf - --exclude=__pycache__ --exclude=./bin -C "$stage/loopcast" . \
  -C "$PWD" pyproject.toml tests/python tests/cases configs benchmarks/*.py |
  xz >"$kit/loopcast.tar.xz"
cp benchmarks/visit_kit_run.sh "$kit/run" && cd "$kit"
cksum loopcast.tar.xz tvm.1 tvm.2 | sed 's/^/# piece /' >>run
du -h --apparent-size --total run loopcast.tar.xz tvm.1 tvm.2
echo "Send these from $kit. On the GPU's machine: sh run FOLDER_FOR_RESULTS"
