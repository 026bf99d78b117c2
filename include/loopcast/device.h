// A device is a short record of published or probed numbers. The model sees a program's sizes as
// ratios against them, and never the device's name. All functions are thread-safe.
#ifndef LOOPCAST_DEVICE_H
#define LOOPCAST_DEVICE_H

#include <stdbool.h>

#include "loopcast/status.h"

// Name, least value.
#define LC_CPU_FIELDS(X)                      \
  X(threads, 1) /* that the kernel runs on */ \
  X(clock_hz, 1)                              \
  X(vector_bytes, 1)                          \
  X(vector_registers, 1)                      \
  X(line_bytes, 1)                            \
  X(l1_bytes, 1) /* data cache of one core */ \
  X(l2_bytes, 1) /* of one core */            \
  X(l3_bytes, 1) /* shared by all; the L2 size if there is no L3 */

// An SM is a streaming multiprocessor, or one of AMD's compute units. Lanes are the multiply-adds
// that one SM does in a cycle.
#define LC_GPU_FIELDS(X)                                            \
  X(sms, 1)                                                         \
  X(clock_hz, 1)                                                    \
  X(warp_size, 1)                                                   \
  X(fp32_lanes, 1)                                                  \
  X(fp64_lanes, 1)                                                  \
  X(tensor_lanes, 0) /* on dense float16; 0 without tensor cores */ \
  X(threads_per_sm, 1)                                              \
  X(blocks_per_sm, 1)                                               \
  X(registers_per_sm, 1) /* of 32 bits */                           \
  X(shared_bytes_per_sm, 1)                                         \
  X(l1_bytes, 1) /* of one SM, shared memory included */            \
  X(l2_bytes, 1)                                                    \
  X(memory_bytes_per_second, 1)

enum { LC_MAX_WARP = 64, LC_STATIC_SHARED_BYTES = 48 * 1024 };

// What one core takes for one of each, in seconds; 0 where that has not been measured. Instructions
// are on its widest vectors, and but for `dependent_sum` do not wait for each other.
#define LC_CPU_COSTS(X)                                      \
  X(cycle, 0)                                                \
  X(multiply_add, 0)                                         \
  X(dependent_sum, 0)                                        \
  X(division, 0)                                             \
  X(math_call, 0) /* of expf */                              \
  X(shuffle, 0)                                              \
  X(load, 0)                                                 \
  X(store, 0)                                                \
  X(l2_line, 0) /* of a stream that comes from each level */ \
  X(l3_line, 0)                                              \
  X(memory_line, 0)                                          \
  X(launch, 0) /* waking a waiting thread, and hearing from it */

// The same for a GPU. An instruction is one warp's, and a sector has 32 bytes.
#define LC_GPU_COSTS(X)                                            \
  X(multiply_add, 0) /* on one busy SM, as are the next two */     \
  X(division, 0)                                                   \
  X(shared_pass, 0)   /* a load from all banks of shared memory */ \
  X(l2_sector, 0)     /* of one SM's stream, while all SMs read */ \
  X(memory_sector, 0) /* of the whole GPU's stream */              \
  X(dependent_sum, 0) /* one warp's wait, as are the next three */ \
  X(shared_wait, 0)                                                \
  X(global_wait, 0) /* for a load from L2 */                       \
  X(barrier, 0)                                                    \
  X(block_start, 0) /* on one SM */                                \
  X(launch, 0)      /* of an empty kernel, in a graph */

#define LC_DECLARE_FIELD(name, least) double name;
typedef struct lc_cpu_costs {
  LC_CPU_COSTS(LC_DECLARE_FIELD)
} lc_cpu_costs;

typedef struct lc_cpu {
  LC_CPU_FIELDS(LC_DECLARE_FIELD)
  lc_cpu_costs costs;
} lc_cpu;

typedef struct lc_gpu_costs {
  LC_GPU_COSTS(LC_DECLARE_FIELD)
} lc_gpu_costs;

typedef struct lc_gpu {
  LC_GPU_FIELDS(LC_DECLARE_FIELD)
  // Shared memory that the driver keeps for each thread block. It follows from the architecture, so
  // descriptions leave it out.
  double reserved_shared_bytes;
  lc_gpu_costs costs;
} lc_gpu;
#undef LC_DECLARE_FIELD

typedef enum lc_device_kind { LC_CPU, LC_GPU } lc_device_kind;
#define LC_DEVICE_KIND_COUNT 2

typedef struct lc_device {
  lc_device_kind kind;
  union {
    lc_cpu cpu;
    lc_gpu gpu;
  };
} lc_device;

typedef struct lc_named_gpu {
  char name[96];  // TVM's target tag, where there is one.
  char arch[16];  // As in sm_80 or gfx906.
  lc_gpu gpu;
} lc_named_gpu;

// src/features/gpu_table.md gives the source of each number.
extern const lc_named_gpu lc_gpu_table[];
extern const int lc_gpu_table_size;

// The table's entry whose architecture is nearest to `arch`, from the same maker and of the same
// kind: made for data centres, or for graphics. Of several, it is the first. Any other text, the
// empty one included, gives the A100.
const lc_named_gpu *lc_gpu_nearest(const char *arch);

double lc_gpu_reserved_shared_bytes(const char *arch);
// The most shared memory that one thread block may ask for. Past LC_STATIC_SHARED_BYTES, CUDA gives
// only dynamic shared memory.
double lc_gpu_block_shared_bytes(const char *arch);

// Asks NVIDIA's driver about its first GPU. False if there is no driver, or no GPU. The rates that
// the driver does not tell are those of the nearest entry.
bool lc_gpu_local(lc_named_gpu *found);

// Describes this machine's CPU, with one thread. A number that the system does not tell is taken
// from a typical desktop core.
lc_cpu lc_cpu_local(void);

// Measures the `costs` of this machine's CPU, which `cpu` describes, for about so many seconds. It
// starts one other thread, and takes a buffer of four times the last cache.
LC_CHECKED lc_status lc_cpu_calibrate(lc_cpu *cpu, double seconds, lc_error *error);

// The clock at which the calling thread's core runs just now. It takes some tens of microseconds.
double lc_cpu_read_clock_hz(void);

// Whether a measured cost lies between a picosecond and a millisecond, as a device's must.
bool lc_is_credible_cost(double seconds);

// Refuses a record with a number that is not finite, or is too small or absurdly large.
LC_CHECKED lc_status lc_device_check(const lc_device *device, lc_error *error);

#endif
