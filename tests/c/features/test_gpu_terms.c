// The counts themselves are tested, since training would hide a wrong one.
#include <string.h>

#include "check.h"
#include "features/gpu/analysis.h"
#include "programs.h"

// Destroys the graph.
static void sum_work(lc_graph *graph, double *work) {
  memset(work, 0, LC_GPU_TERM_COUNT * sizeof *work);
  for (int i = 0; i < graph->counts[LC_NODE_BLOCK] * LC_GPU_TERM_COUNT; i++) {
    work[i % LC_GPU_TERM_COUNT] += graph->work[i];
  }
  lc_graph_destroy(graph);
}

// 64 x 64 tiles of a 1024-cube, by 16 x 16 threads with 4 x 4 sums each, 16 deep.
static const int64_t kTiles[] = {1, 16, 1, 4, 1, 16, 1, 4, 16, 1};

static void a_tiled_matmul_has_the_work_of_its_tiles(void) {
  double work[LC_GPU_TERM_COUNT];
  sum_work(into_gpu_graph(make_gpu_matmul(1024, kTiles, 4, 512), "sm_80"), work);
  const double blocks = 256;
  const double steps = 64;
  CHECK_EQUAL(work[LC_GPU_ARITHMETIC], 1024.0 * 1024 * 1024 / 32);
  CHECK_EQUAL(work[LC_GPU_L2_LOADS], blocks * steps * 2 * 64 * 16 / 8);
  // Each store of a warp takes one float of every four, in two rows.
  CHECK_EQUAL(work[LC_GPU_L2_STORES], blocks * 8 * 16 * 16);
  // For each k, four floats of B in two passes; for each four k, four rows of A in one pass each.
  CHECK_EQUAL(work[LC_GPU_SHARED_LOADS], blocks * 8 * steps * (16 * 2 + 4 * 4));
  CHECK_EQUAL(work[LC_GPU_SHARED_STORES], blocks * steps * 2 * 64 * 16 / 32);
  CHECK_EQUAL(work[LC_GPU_WAVES], 1);
  CHECK_EQUAL(work[LC_GPU_BARRIERS], 2 * steps);
  CHECK_EQUAL(work[LC_GPU_DEPENDENCIES], 1024);
  CHECK_EQUAL(work[LC_GPU_LAUNCHES], 1);
  CHECK_EQUAL(work[LC_GPU_SPILLS], 0);
  CHECK(work[LC_GPU_MEMORY_LOADS] < 0.01 * 2 * 1024 * 1024 / 8);  // It fits in L2.
}

static void a_small_cache_sends_each_wave_to_memory(void) {
  double work[LC_GPU_TERM_COUNT];
  sum_work(into_gpu_graph(make_gpu_matmul(4096, kTiles, 4, 512), "sm_70"), work);
  const double operand = 4096.0 * 4096 / 8;
  CHECK(work[LC_GPU_MEMORY_LOADS] > 8 * operand &&
        work[LC_GPU_MEMORY_LOADS] < work[LC_GPU_L2_LOADS]);
  CHECK_NEAR(work[LC_GPU_MEMORY_STORES], operand, 0.01 * operand);
}

static void vector_fetches_save_instructions_and_waves_of_64_halve_them(void) {
  double narrow[LC_GPU_TERM_COUNT];
  double wide[LC_GPU_TERM_COUNT];
  double amd[LC_GPU_TERM_COUNT];
  sum_work(into_gpu_graph(make_gpu_matmul(1024, kTiles, 1, 512), "sm_80"), narrow);
  sum_work(into_gpu_graph(make_gpu_matmul(1024, kTiles, 4, 512), "sm_80"), wide);
  sum_work(into_gpu_graph(make_gpu_matmul(1024, kTiles, 4, 512), "gfx906"), amd);
  CHECK_EQUAL(narrow[LC_GPU_MEMORY_INSTRUCTIONS] - wide[LC_GPU_MEMORY_INSTRUCTIONS],
              256 * 8 * 64 * 2 * 2 * (4 - 1));
  CHECK_EQUAL(narrow[LC_GPU_GLOBAL_SECTORS], wide[LC_GPU_GLOBAL_SECTORS]);
  CHECK_EQUAL(2 * amd[LC_GPU_ARITHMETIC], wide[LC_GPU_ARITHMETIC]);
  CHECK_EQUAL(amd[LC_GPU_SHARED_STORES], wide[LC_GPU_SHARED_STORES]);
}

static lc_gpu_kernel kernel_of(lc_nest *nest) {
  lc_arena arena = {0};
  CHECK_OK(lc_nest_finish(nest, NULL));
  const lc_gpu_analysis analysis = lc_gpu_analyse(nest, &lc_gpu_nearest("sm_80")->gpu, &arena);
  CHECK_EQUAL(analysis.kernel_count, 1);
  const lc_gpu_kernel kernel = analysis.kernels[0];
  lc_arena_release(&arena);
  lc_nest_destroy(nest);
  return kernel;
}

static void resources_limit_the_resident_blocks(void) {
  const lc_gpu_kernel plain = kernel_of(make_gpu_matmul(4096, kTiles, 4, 512));
  CHECK(plain.threads == 256 && plain.grid == 4096 && plain.shared_bytes == 2 * 64 * 16 * 4);
  CHECK(plain.sums == 16 && plain.registers > 32 && plain.registers <= 64);
  CHECK_EQUAL(plain.resident, floor(65536 / (256 * 8 * ceil(plain.registers / 8))));
  CHECK_EQUAL(plain.waves, ceil(ceil(4096.0 / 108) / plain.resident));
  const int64_t deep[] = {1, 8, 1, 4, 1, 8, 1, 4, 128, 1};
  CHECK_EQUAL(kernel_of(make_gpu_matmul(4096, deep, 4, 512)).resident, 4);  // 164 KiB / 33
  const int64_t virtual_threads[] = {2, 16, 1, 4, 2, 16, 1, 4, 16, 1};
  CHECK_EQUAL(kernel_of(make_gpu_matmul(4096, virtual_threads, 4, 512)).sums, 64);
}

static void too_many_sums_spill(void) {
  const int64_t crowded[] = {1, 32, 1, 8, 1, 32, 1, 8, 4, 1};  // 1,024 threads get 64 registers.
  const int64_t huge[] = {1, 4, 8, 4, 1, 8, 8, 4, 4, 1};
  double work[LC_GPU_TERM_COUNT];
  sum_work(into_gpu_graph(make_gpu_matmul(1024, crowded, 1, 512), "sm_80"), work);
  CHECK(work[LC_GPU_SPILLS] > 0 && work[LC_GPU_SPILLS] < work[LC_GPU_ARITHMETIC] / 4);
  sum_work(into_gpu_graph(make_gpu_matmul(1024, huge, 1, 0), "sm_80"), work);
  CHECK(work[LC_GPU_SPILLS] >= 2 * work[LC_GPU_ARITHMETIC] && work[LC_GPU_L2_SPILLS] > 0);
}

// 32 threads copy a tile by rows into shared memory, and write it out by columns.
static lc_nest *transpose(int64_t row_offset, int64_t ahead) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *in = add_matrix(nest, LC_SCOPE_PARAMETER, 256, 32);
  lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, 256, 32);
  lc_buffer *tile = add_matrix(nest, LC_SCOPE_SHARED, 32, 32);
  lc_nest_align_rows(nest, tile, 32, row_offset);
  lc_expr *lane = open_loop(nest, LC_LOOP_THREAD_X, 32);
  lc_expr *step = open_loop(nest, LC_LOOP_SERIAL, 8);
  lc_nest_pipeline_loop(nest, ahead);
  lc_expr *row = open_loop(nest, LC_LOOP_SERIAL, 32);
  store_at(nest, tile, row, lane, load_at(nest, in, join(nest, step, 32, row), lane));
  close_loops(nest, 1);
  row = open_loop(nest, LC_LOOP_SERIAL, 32);
  store_at(nest, out, join(nest, step, 32, row), lane, load_at(nest, tile, lane, row));
  close_loops(nest, 3);
  return nest;
}

static void padding_removes_bank_conflicts_and_a_pipeline_takes_room(void) {
  double work[LC_GPU_TERM_COUNT];
  sum_work(into_gpu_graph(transpose(0, 0), "sm_80"), work);
  CHECK_EQUAL(work[LC_GPU_BANK_CONFLICTS] + work[LC_GPU_SHARED_LOADS],
              256 / 4.0 * 32);  // In fours.
  sum_work(into_gpu_graph(transpose(1, 0), "sm_80"), work);
  CHECK(work[LC_GPU_BANK_CONFLICTS] == 0 && work[LC_GPU_SHARED_LOADS] == 256);
  const double barriers = work[LC_GPU_BARRIERS];
  sum_work(into_gpu_graph(transpose(1, 2), "sm_80"), work);
  CHECK_EQUAL(2 * work[LC_GPU_BARRIERS], barriers);
  CHECK_EQUAL(kernel_of(transpose(1, 2)).shared_bytes, 3 * 32 * 33 * 4);
}

// Two kernels that each copy `count` elements, with `stride` between those that they read.
static lc_nest *copies(int64_t blocks, int64_t threads, int64_t count, int64_t stride) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *in = add_matrix(nest, LC_SCOPE_PARAMETER, count, stride);
  lc_expr *zero = lc_expr_integer(nest, 0);
  for (int kernel = 0; kernel < 2; kernel++) {
    lc_buffer *out = add_matrix(nest, LC_SCOPE_PARAMETER, count, 1);
    lc_expr *block = open_loop(nest, LC_LOOP_BLOCK_X, blocks);
    lc_expr *i = join(nest, block, threads, open_loop(nest, LC_LOOP_THREAD_X, threads));
    lc_nest_open_condition(nest, with_number(nest, i, LC_OP_LT, count));
    store_at(nest, out, i, zero, load_at(nest, in, i, zero));
    lc_nest_close_condition(nest);
    close_loops(nest, 2);
  }
  return nest;
}

static void strides_waste_sectors_and_guards_idle_warps(void) {
  double work[LC_GPU_TERM_COUNT];
  sum_work(into_gpu_graph(copies(4, 64, 256, 1), "sm_80"), work);
  CHECK(work[LC_GPU_GLOBAL_SECTORS] == 2 * 8 * (4 + 4) && work[LC_GPU_GUARDS] == 0);
  sum_work(into_gpu_graph(copies(4, 64, 256, 16), "sm_80"), work);
  CHECK_EQUAL(work[LC_GPU_GLOBAL_SECTORS], 2 * 8 * (32 + 4));
  sum_work(into_gpu_graph(copies(1, 1024, 64, 1), "sm_80"), work);
  CHECK(work[LC_GPU_MEMORY_INSTRUCTIONS] == 2 * 2 * 2 && work[LC_GPU_GUARDS] > 0);
  CHECK_EQUAL(work[LC_GPU_LAUNCHES], 2);
}

// An A100's SM has room for four tiles of 41 KiB, but not for the driver's share of each as well.
static void the_driver_keeps_shared_memory_for_each_block(void) {
  lc_nest *nest = lc_nest_create();
  lc_buffer *tile = add_matrix(nest, LC_SCOPE_SHARED, 41, 256);
  open_loop(nest, LC_LOOP_BLOCK_X, 4096);
  lc_expr *row = open_loop(nest, LC_LOOP_SERIAL, 41);
  lc_expr *column = open_loop(nest, LC_LOOP_THREAD_X, 256);
  lc_expr *zero = lc_expr_constant(nest, LC_FLOAT32, 0);
  lc_nest_add_block(nest, "fill",
                    lc_expr_store(nest, tile, (lc_expr *[]){row, column}, NULL, zero));
  close_loops(nest, 2);
  lc_expr *first[] = {lc_expr_integer(nest, 0), lc_expr_integer(nest, 0)};
  lc_nest_add_block(nest, "use", lc_expr_store(nest, tile, first, NULL, zero));
  close_loops(nest, 1);
  const lc_gpu_kernel kernel = kernel_of(nest);
  CHECK(kernel.shared_room == 4 && kernel.resident == 3);
}

static double tensor_cycles(const char *arch) {
  lc_nest *nest = lc_nest_create();
  lc_expr *zero = lc_expr_integer(nest, 0);
  lc_expr *tiles[3];
  lc_buffer *fragment = NULL;
  open_loop(nest, LC_LOOP_BLOCK_X, 1);
  open_loop(nest, LC_LOOP_SERIAL, 1000);
  for (int i = 0; i < 3; i++) {
    fragment = add_matrix(nest, LC_SCOPE_FRAGMENT, 16, 16);
    tiles[i] = lc_expr_load(nest, fragment, (lc_expr *[]){zero, zero}, (int64_t[]){16, 16});
  }
  lc_expr *product = lc_expr_apply(nest, LC_OP_MATRIX, LC_FLOAT16, "mma", 3, tiles);
  lc_nest_add_block(
      nest, "mma",
      lc_expr_store(nest, fragment, (lc_expr *[]){zero, zero}, (int64_t[]){16, 16}, product));
  close_loops(nest, 2);
  lc_graph *graph = into_gpu_graph(nest, arch);
  CHECK_EQUAL(graph->work[LC_GPU_TENSOR_CORE], 1000 * 16 * 16 * 16);
  CHECK(graph->nominal_seconds[LC_GPU_SERIAL_ISSUE] == 0 &&
        graph->nominal_seconds[LC_GPU_POOLED_LATENCY] > 0);
  const double cycles =
      graph->nominal_seconds[LC_GPU_TENSOR_CORE] * lc_gpu_nearest(arch)->gpu.clock_hz;
  lc_graph_destroy(graph);
  return cycles;
}

static void extreme_sizes_stay_finite(void) {
  const int64_t large[] = {1 << 6, 1 << 12, 1 << 4, 4, 1 << 6, 1 << 12, 1 << 4, 4, 1 << 10, 4};
  check_finite(into_gpu_graph(make_gpu_matmul(1 << 27, large, 1 << 20, 1 << 30), "sm_80"));
  check_finite(into_gpu_graph(copies(0, 0, 0, 1), "sm_80"));
  check_finite(into_gpu_graph(copies(1LL << 25, 1LL << 30, 1LL << 50, 16), "gfx906"));
  check_finite(into_gpu_graph(lc_nest_create(), "sm_80"));
}

static void the_table_is_sound_and_finds_the_nearest(void) {
  for (int i = 0; i < lc_gpu_table_size; i++) {
    CHECK_OK(lc_device_check(&(lc_device){.kind = LC_GPU, .gpu = lc_gpu_table[i].gpu}, NULL));
  }
  const char *const pairs[][2] = {{"sm_90a", "sm_90"},
                                  {"sm_121", "sm_120"},
                                  {"sm_60", "sm_70"},
                                  {"gfx90a", "gfx906"},
                                  {"", "sm_80"}};
  for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
    CHECK(strcmp(lc_gpu_nearest(pairs[i][0])->arch, pairs[i][1]) == 0);
  }
}

static void measured_costs_scale_their_own_terms_and_pipes(void) {
  lc_device device = {.kind = LC_GPU, .gpu = lc_gpu_nearest("sm_80")->gpu};
  const double cycle = 1 / device.gpu.clock_hz;
  // An A100 nominally takes half a cycle for a warp's multiply-add, and 30 for a barrier.
  device.gpu.costs = (lc_gpu_costs){.multiply_add = cycle, .barrier = 90 * cycle};
  device.gpu.costs.memory_sector = 6 * 32 / device.gpu.memory_bytes_per_second;
  lc_nest *nest = make_gpu_matmul(1024, kTiles, 4, 512);
  lc_graph *graph = NULL;
  CHECK_OK(lc_nest_finish(nest, NULL));
  CHECK_OK(lc_graph_create(nest, &device, &graph, NULL));
  CHECK_NEAR(graph->calibration[LC_GPU_ARITHMETIC], 2, 1e-5);
  CHECK_NEAR(graph->calibration[LC_GPU_POOLED_ISSUE], 2, 1e-5);
  CHECK_NEAR(graph->calibration[LC_GPU_BARRIERS], 3, 1e-5);
  CHECK_NEAR(graph->calibration[LC_GPU_MEMORY_STORES], 5, 1e-5);
  CHECK_EQUAL(graph->calibration[LC_GPU_GLOBAL_WAITS], 1);
  CHECK_EQUAL(graph->calibration[LC_GPU_L2_LOADS], 1);
  lc_graph_destroy(graph);
  lc_nest_destroy(nest);
  device.gpu.costs.launch = -1;
  CHECK(lc_device_check(&device, NULL) == LC_INVALID);
}

int main(void) {
  a_tiled_matmul_has_the_work_of_its_tiles();
  a_small_cache_sends_each_wave_to_memory();
  vector_fetches_save_instructions_and_waves_of_64_halve_them();
  resources_limit_the_resident_blocks();
  the_driver_keeps_shared_memory_for_each_block();
  too_many_sums_spill();
  padding_removes_bank_conflicts_and_a_pipeline_takes_room();
  strides_waste_sectors_and_guards_idle_warps();
  CHECK_NEAR(tensor_cycles("sm_80"), 1000 * 4, 0.01);
  CHECK_NEAR(tensor_cycles("sm_70"), 1000 * 8, 0.01);
  extreme_sizes_stay_finite();
  measured_costs_scale_their_own_terms_and_pipes();
  the_table_is_sound_and_finds_the_nearest();
}
