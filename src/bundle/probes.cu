// The kernels that calibrate a GPU. gpu_probes.c launches them, and says what each one's turn does.
//
// `memory` holds zeros, which the compiler cannot know. So it must compute all that is written
// here, and yet no kernel stores anything.
#define PROBE(name) extern "C" __global__ void name(float *memory, int turns, int mask)
#define FOR_EACH_TURN _Pragma("unroll 4") for (int turn = 0; turn < turns; turn++)
#define FOR_EACH_STEP _Pragma("unroll") for (int i = 0; i < kSteps; i++)

constexpr int kSteps = 16;
constexpr int kLargestBlock = 1024;

__device__ void keep(float *memory, float value) {
  if (value < 0) {
    memory[0] = value;
  }
}

template <typename Operation>
__device__ void apply_to_each(float *memory, int turns, Operation operation) {
  const float one = memory[threadIdx.x] + 1;
  float values[kSteps];
  FOR_EACH_STEP values[i] = one + i;
  FOR_EACH_TURN FOR_EACH_STEP values[i] = operation(values[i], one);
  float total = 0;
  FOR_EACH_STEP total += values[i];
  keep(memory, total);
}

PROBE(multiply_adds) {
  apply_to_each(memory, turns, [](float value, float one) { return fmaf(value, one, one); });
}

// The divisor changes, or its reciprocal would be computed once.
PROBE(divisions) {
  apply_to_each(memory, turns, [](float value, float one) { return one / value; });
}

PROBE(dependent_sums) {
  const float one = memory[threadIdx.x] + 1;
  float sum = one;
  FOR_EACH_TURN FOR_EACH_STEP sum = fmaf(sum, one, one);
  keep(memory, sum);
}

PROBE(shared_passes) {
  __shared__ volatile float table[kLargestBlock];
  table[threadIdx.x] = memory[threadIdx.x];
  float sum = 0;
  FOR_EACH_TURN FOR_EACH_STEP sum += table[threadIdx.x];
  keep(memory, sum);
}

PROBE(shared_waits) {
  __shared__ int table[kLargestBlock];
  table[threadIdx.x] = __float_as_int(memory[threadIdx.x]);
  __syncthreads();
  int place = 0;
  FOR_EACH_TURN FOR_EACH_STEP place = table[place];
  keep(memory, place);
}

// These loads, and those of `sectors`, go past L1.
PROBE(global_waits) {
  int place = 0;
  FOR_EACH_TURN FOR_EACH_STEP place = __ldcg((const int *)memory + place);
  keep(memory, place);
}

// The grid's threads go round the first `mask` + 1 vectors together.
PROBE(sectors) {
  const unsigned threads = gridDim.x * blockDim.x;
  const unsigned own = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  FOR_EACH_TURN {
    const float4 loaded = __ldcg((const float4 *)memory + ((own + turn * threads) & mask));
    sum += loaded.x + loaded.y + loaded.z + loaded.w;
  }
  keep(memory, sum);
}

// The compiler would drop a __syncthreads that orders no access.
PROBE(barriers) {
  FOR_EACH_TURN FOR_EACH_STEP asm volatile("bar.sync 0;");
}

PROBE(nothing) {
}
