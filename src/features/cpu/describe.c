#include "features/cpu/analysis.h"

#define LC_TERM_CYCLES(name, text, cycles) cycles,
#define LC_TERM_PIPE(name, ...) \
  LC_TERM_##name < LC_TERM_LAUNCHES ? LC_TERM_##name : (int)LC_NO_PIPE,

const double lc_nominal_cycles[] = {LC_TERMS(LC_TERM_CYCLES)};

static const int pipes[] = {LC_TERMS(LC_TERM_PIPE)};
static const char *const block_names[] = {LC_TERMS(LC_TERM_TEXT) LC_BLOCK_FEATURES(LC_COLUMN_TEXT)};
static const char *const loop_names[] = {LC_LOOP_FEATURES(LC_COLUMN_TEXT)};
static const char *const buffer_names[] = {LC_BUFFER_FEATURES(LC_COLUMN_TEXT)};

lc_analysis lc_cpu_analyse(const lc_nest *nest, const lc_cpu *device, lc_arena *arena) {
  lc_analysis analysis = {.arena = arena,
                          .nest = nest,
                          .device = device,
                          .blocks = LC_NEW(arena, lc_block_analysis, nest->blocks.count),
                          .loops = LC_NEW(arena, lc_loop_analysis, nest->loops.count),
                          .program = LC_NEW(arena, lc_loop_analysis, 1),
                          .in_registers = LC_NEW(arena, bool, nest->buffers.count)};
  void (*const steps[])(lc_analysis *) = {lc_analyse_code_size, lc_analyse_instructions,
                                          lc_analyse_traffic, lc_analyse_runtime};
  for (size_t i = 0; i < sizeof steps / sizeof *steps && !arena->failed; i++) {
    steps[i](&analysis);
  }
  return analysis;
}

static void describe(const lc_nest *nest, const lc_device *device, lc_graph *graph,
                     lc_arena *arena) {
  const lc_analysis analysis = lc_cpu_analyse(nest, &device->cpu, arena);
  if (arena->failed) {
    return;
  }
  lc_encode_nodes(&analysis, graph);
  for (int b = 0; b < nest->blocks.count; b++) {
    graph->groups[b] = b;
    for (int term = 0; term < LC_TERM_COUNT; term++) {
      const double work = lc_fmin(analysis.blocks[b].work[term], LC_HUGE);
      const double threads = pipes[term] == LC_NO_PIPE ? 1 : analysis.blocks[b].busy_threads;
      graph->work[b * LC_TERM_COUNT + term] = (float)work;
      graph->nominal_seconds[b * LC_TERM_COUNT + term] =
          (float)(work * lc_nominal_cycles[term] / (threads * device->cpu.clock_hz));
    }
  }
}

const lc_vocabulary lc_cpu_vocabulary = {
    LC_TERM_COUNT,
    pipes,
    {LC_COLUMNS_OF(lc_block_row), LC_COLUMNS_OF(lc_loop_row), LC_COLUMNS_OF(lc_buffer_row)},
    {block_names, loop_names, buffer_names},
    describe};
