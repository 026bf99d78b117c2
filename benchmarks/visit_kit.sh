#!/bin/sh
# Packs TVM, loopcast and its tests for a GPU's machine that has no network:
#   visit_kit.sh FOLDER PYTHON_VERSION_THERE
# TVM's archive takes minutes, and is kept for as long as its version stays.
set -eu
pip=${PIP:-python3 -m pip}
mkdir -p "$1" && kit=$(cd "$1" && pwd) && cd "$(dirname "$0")/.."
stage=$(mktemp -d) && trap 'rm -rf "$stage"' EXIT
pins=$(sed -n 's/^  "\(apache-tvm.*\)",$/\1/p' pyproject.toml)
archive=tvm-$(echo "$pins $2" | cksum | cut -d' ' -f1).tar.xz

install() {
  $pip install --quiet --disable-pip-version-check --no-deps --no-compile "$@"
}

if [ ! -e "$kit/$archive" ]; then
  # shellcheck disable=SC2086
  install --target "$stage/tvm" --only-binary=:all: --python-version "$2" $pins
  (cd "$stage/tvm" && rm -rf bin tvm*/3rdparty tvm*/include tvm*/src)
  # Nearly all is one library of 250 MB. A filter for machine code, and a window over all of it.
  tar -cf - -C "$stage/tvm" . | xz --x86 --lzma2=preset=9,dict=256MiB,pb=0,lc=4 >"$stage/$archive"
  rm -f "$kit"/tvm-*.tar.xz && mv "$stage/$archive" "$kit"
fi
install --target "$stage/loopcast" .
tar -cf - --exclude=__pycache__ --exclude=./bin -C "$stage/loopcast" . \
  -C "$PWD" pyproject.toml tests/python tests/cases configs benchmarks/*.py |
  xz >"$kit/loopcast.tar.xz"
cp benchmarks/visit_kit_run.sh "$kit/run"
echo "$kit has $(du -sm "$kit" | cut -f1) MiB. On the GPU's machine: sh run FOLDER_FOR_RESULTS"
