"""wgmma on the interpreter, in a kernel written by hand from the PTX specification."""

import pytest
from tvm.s_tir import Schedule

from mutants import Bench, replacing

COLUMNS, DEPTH = 64, 128
# Core matrices have 8 lines of SWIZZLE bytes. A line runs along the depth, or in a transposed
# factor along its rows. Each of two steps brings 64 of the depth into the same tiles.
SOURCE = r"""
typedef unsigned long long wide;
__device__ unsigned place(int line, int byte, int lines) {
  const unsigned plain = byte / SWIZZLE * lines * SWIZZLE + line * SWIZZLE + byte % SWIZZLE;
  return plain ^ (plain / 128 % (SWIZZLE / 16) * 16);
}
__device__ wide describe(const char* tile, int part) {
  const unsigned across = 64 * SWIZZLE, down = 8 * SWIZZLE;
  const unsigned start = (unsigned)__cvta_generic_to_shared(tile) +
      (TRANSPOSED ? 2 * part * down : 32 * part / SWIZZLE * across + 32 * part % SWIZZLE);
  const bool swaps = TRANSPOSED && SWIZZLE == 16;
  const wide mode = SWIZZLE == 128 ? 1 : SWIZZLE == 64 ? 2 : SWIZZLE == 32 ? 3 : 0;
  return start / 16 | wide(swaps ? down : across) / 16 << 16 |
      wide(swaps ? across : down) / 16 << 32 | mode << 62;
}
#define EIGHT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
    "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
extern "C" __global__ void main_kernel(float* out, const short* weight, const short* x) {
  __shared__ __align__(1024) char tiles[2][8192 + 1024];
  char *a = tiles[0], *b = tiles[1];
  const int t = threadIdx.x, row = t / 32 * 16 + t % 32 / 4;
  float d[32];
  for (int step = 0; step < 2; step++) {
    for (int i = t; i < 4096; i += 128) {
      const int r = i / 64, k = i % 64;
      const unsigned at = TRANSPOSED ? place(k, 2 * r, 64) : place(r, 2 * k, 64);
      *(short*)(a + at) = x[r * 128 + step * 64 + k];
      *(short*)(b + at) = weight[(step * 64 + k) * 64 + r];
    }
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
#pragma unroll
    for (int part = 0; part < 4; part++) {
      const unsigned* own = (const unsigned*)(x + row * 128 + step * 64 + part * 16) + t % 4;
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0;\n"
          "wgmma.mma_async.sync.aligned.m64n64k16.f32.TYPE.TYPE "
          "{SUMS}, FIRST, %33, p, 1, 1, FLAGS; }"
          : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24)
          : "l"(describe(a, part)), "l"(describe(b, part)), "r"(step + part),
            "r"(own[0]), "r"(own[512]), "r"(own[4]), "r"(own[516]));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 32; i++) {
    out[(row + i / 2 % 2 * 8) * 64 + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];
  }
}
"""


def source_of(swizzle=128, transposed=0, in_registers=False, dtype="f16"):
    words = {"SWIZZLE": swizzle, "TRANSPOSED": transposed, "TYPE": dtype}
    words["SUMS"] = ", ".join(f"%{i}" for i in range(32))
    words["FIRST"] = "{%35, %36, %37, %38}" if in_registers else "%32"
    words["FLAGS"] = transposed if in_registers else f"{transposed}, {transposed}"
    text = SOURCE
    for word, value in words.items():
        text = text.replace(word, str(value))
    return text


def failure(bench, source):
    """TVM only launches it."""
    schedule = Schedule(bench.workload.module)
    i, j, _ = schedule.get_loops(schedule.get_sblock("matmul"))
    schedule.bind(schedule.split(schedule.fuse(i, j), [128, None])[0], "threadIdx.x")
    return bench.failure(schedule.mod, lambda _: source, arch="sm_90a")


def bench_for(dtype, folder):
    return Bench(f"gemm:m=64,n={COLUMNS},k={DEPTH},dtype={dtype},out_dtype=float32", "h100", folder)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with bench_for("float16", tmp_path_factory.mktemp("wgmma")) as made:
        yield made


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("swizzle", [16, 32, 64, 128])
def test_every_layout_gives_the_product(bench, swizzle, transposed):
    assert failure(bench, source_of(swizzle, transposed)) is None


def test_the_first_factor_may_be_in_registers(tmp_path):
    with bench_for("bfloat16", tmp_path) as bench:
        assert failure(bench, source_of(64, 1, in_registers=True, dtype="bf16")) is None


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (replacing(r"fence.proxy.async;", ""), "no fence.proxy.async"),
        (replacing(r"wgmma.fence.sync.aligned;", ""), "no wgmma.fence"),
        (replacing(r"__syncthreads\(\);", "", 0), "races with"),
        (replacing(r"__syncthreads\(\);", "", 1), "races with"),
        (replacing(r"aligned 0;", "aligned 1;"), "wgmma's read of shared memory"),
        (replacing(r'asm volatile\("wgmma.wait', r"if (!step) \g<0>"), "before the wait for it"),
        (replacing(r"tiles\[1\]", "tiles[1] + 128"), "relative error"),
        (replacing(r"p, 1, 1", "p, 1, -1"), "relative error"),
    ],
)
def test_a_mutant_is_caught(bench, change, fault):
    assert fault in failure(bench, change(source_of()))
