#include "features/cpu/analysis.h"

#define LC_TERM_CYCLES(name, text, cycles) cycles,
#define LC_TERM_PIPE(name, ...) \
  LC_TERM_##name < LC_TERM_LAUNCHES ? LC_TERM_##name : (int)LC_NO_PIPE,

const double lc_nominal_cycles[] = {LC_TERMS(LC_TERM_CYCLES)};

static const int pipes[] = {LC_TERMS(LC_TERM_PIPE)};
static const char *const block_names[] = {LC_TERMS(LC_TERM_TEXT) LC_BLOCK_FEATURES(LC_COLUMN_TEXT)};
static const char *const loop_names[] = {LC_LOOP_FEATURES(LC_COLUMN_TEXT)};
static const char *const buffer_names[] = {LC_BUFFER_FEATURES(LC_COLUMN_TEXT)};

// A parallel loop of TVM's costs about so many hand-overs between two threads.
static const double kHandOversInLaunch = 4;

double lc_cycle_seconds(const lc_cpu *cpu) {
  return cpu->costs.cycle > 0 ? cpu->costs.cycle : 1 / cpu->clock_hz;
}

double lc_unit_seconds(const lc_cpu *cpu, int term) {
  const lc_cpu_costs *costs = &cpu->costs;
  // A lane's move is a shuffle and a share of a load or a store.
  const double measured[LC_TERM_COUNT] = {
      [LC_TERM_ARITHMETIC] = costs->multiply_add,
      [LC_TERM_DIVISIONS] = costs->division,
      [LC_TERM_MATH_CALLS] = costs->math_call,
      [LC_TERM_LATENCY] = costs->dependent_sum,
      [LC_TERM_LOADS] = costs->load,
      [LC_TERM_STORES] = costs->store,
      [LC_TERM_LANE_MOVES] = costs->shuffle > 0 ? costs->shuffle + costs->load / 2 : 0,
      [LC_TERM_SPILLS] = costs->store,
      [LC_TERM_L2_LINES] = costs->l2_line,
      [LC_TERM_WRITE_BACKS] = costs->l2_line,
      [LC_TERM_L3_LINES] = costs->l3_line,
      [LC_TERM_MEMORY_LINES] = costs->memory_line,
      [LC_TERM_COLD_LINES] = costs->memory_line,
      [LC_TERM_LAUNCHES] = kHandOversInLaunch * costs->launch};
  return measured[term] > 0 ? measured[term] : lc_nominal_cycles[term] * lc_cycle_seconds(cpu);
}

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
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    graph->calibration[term] = (float)(lc_unit_seconds(&device->cpu, term) * device->cpu.clock_hz /
                                       lc_nominal_cycles[term]);
  }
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
