#!/bin/sh
# Builds this bundle's runner, and measures: sh run [--time SECONDS] [--jobs COUNT]
# Run it again to resume. It needs a C compiler; for a GPU also NVIDIA's driver, and NVRTC with its
# headers, of CUDA 12 or 13. Each line ends in a comment, which a carriage return would join.
cd "$(dirname "$0")" && mkdir -p built || exit 1 #
${CC:-cc} --version >/dev/null 2>&1 || { #
  echo "run: there is no C compiler (${CC:-cc}). Install gcc or clang, or name one in CC." >&2 #
  exit 1 #
} #
flags="-std=c11 -O2 -D_POSIX_C_SOURCE=200809L -ffp-contract=off -fno-math-errno -rdynamic" #
${CC:-cc} $flags -Irunner runner/*/*.c -o built/runner.$$ -pthread -ldl -lm || { #
  echo "run: the runner does not compile. Is the copy of the bundle whole?" >&2 #
  exit 1 #
} #
mv built/runner.$$ built/runner && exec built/runner "$@" #
