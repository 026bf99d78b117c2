// Fills in the rows that vocabulary.h names.
#include <math.h>

#include "base/numbers.h"
#include "features/cpu/analysis.h"

static void encode_operations(const lc_node *node, const lc_block_analysis *block,
                              lc_block_row *row) {
  const lc_op_mix *mix = &block->mix;
  const lc_access *store = node->block.store;
  const bool only_moves = store && mix->operations == mix->has_branch;
  row->executions = lc_capped(node->block.executions / 1024, 1024);
  row->operations = lc_scaled(mix->operations);
  row->accesses = lc_scaled(mix->accesses);
  row->accumulates = node->block.accumulates;
  row->is_copy = only_moves && mix->accesses > 1;
  row->is_fill = only_moves && mix->accesses == 1;
  row->is_guarded = node->block.guards != NULL;
  row->has_branch = mix->has_branch;
  row->has_min_max = mix->has_min_max;
  row->is_integer = !mix->has_float;
  row->has_half = mix->makes_half;
  row->element_bytes = lc_scaled(mix->element_bytes);
}

static void encode_vectors(const lc_cpu *device, const lc_block_analysis *block,
                           lc_block_row *row) {
  const lc_vector_plan *plan = &block->plan;
  const double vectors = plan->lanes / plan->native_lanes;
  const bool is_automatic = plan->loops && !block->is_marked_vector;
  row->marked_vector = block->is_marked_vector;
  row->vectorized_body = is_automatic && (plan->loops & block->body);
  row->vectorized_hot_loop = is_automatic && !(plan->loops & block->body);
  row->is_interleaved = plan->is_interleaved;
  row->carries_lanes_apart = plan->carries_lanes_apart;
  row->vectors_per_row = lc_capped(4 * vectors, 256);
  row->lane_use = (float)(vectors / ceil(vectors));
  row->whole_vectors = vectors == floor(vectors);
  row->lanes_power_of_two = plan->lanes > 1 && lc_is_power_of_two(plan->lanes);
  row->hot_vector_gain = lc_scaled(4 * block->vector_gains[0]);
  // LLVM seldom finds masked loads worthwhile, and then this gain is not made.
  row->masked_vector_gain =
      block->hot_is_tested ? lc_scaled(4 * lc_fmax(block->vector_gains[0] - 1, 0)) : 0;
  row->unhoisted = lc_capped(4 * (plan->unhoisted - 1), 1024);
  row->body_vector_gain = lc_scaled(4 * block->vector_gains[1]);
  row->contiguous_loads = 2 * lc_scaled(plan->contiguous_loads);
  row->broadcast_loads = 2 * lc_scaled(plan->broadcast_loads);
  row->gathered_loads = 2 * lc_scaled(plan->gathered_loads);
  row->scattered_store = plan->scatters;
  row->body_values = lc_scaled(4 * plan->body_values / device->vector_registers);
  row->accumulators = lc_scaled(8 * plan->accumulators / device->vector_registers);
  row->invariants = lc_scaled(8 * plan->invariants / device->vector_registers);
  row->operands = lc_scaled(8 * plan->operands / device->vector_registers);
  row->pointers = lc_capped(plan->pointers, 64);
  // Finest around the last register, where a little more costs most.
  row->register_pressure =
      (float)lc_overflow(plan->accumulators + plan->operands, device->vector_registers);
  row->chains = lc_capped(plan->chains, 64);
  row->chain_length = lc_capped(plan->chain_length, 256);
}

static float crowding(const lc_analysis *analysis, const lc_node *loop) {
  return lc_capped(4 * lc_analysis_of(analysis, loop)->crowded_bytes / analysis->device->l1_bytes,
                   64);
}

static void encode_loops_around(const lc_analysis *analysis, const lc_node *node,
                                lc_block_row *row) {
  const lc_block_analysis *block = &analysis->blocks[node->id];
  const lc_node *hot = block->hot;
  double marked_unroll = 1;
  LC_FOR_ENCLOSING(loop, node) {
    marked_unroll *=
        loop->loop.kind == LC_LOOP_UNROLLED ? lc_fmin((double)loop->loop.extent, 1e4) : 1;
    if (loop->parent == hot) {
      row->body_code = lc_scaled(analysis->loops[loop->id].code / 8);
      row->body_unroll_margin =
          (float)(analysis->loops[loop->id].unrolled_size / LC_FULL_UNROLL_SIZE);
    }
  }
  row->marked_unroll = lc_scaled(marked_unroll - 1);
  row->body_executions = lc_scaled(lc_iterations(node, block->body & ~block->plan.loops) - 1);
  row->innermost_extent = lc_capped((double)node->parent->loop.extent, 256);
  row->hot_extent = lc_capped((double)hot->loop.extent, 256);
  const double hot_size = lc_analysis_of(analysis, hot)->unrolled_size;
  row->hot_unroll_margin = hot_size > 0 ? (float)(LC_FULL_UNROLL_SIZE / hot_size) : 0;
  row->hot_may_unroll = hot_size > 0 && hot_size <= LC_LIKELY_UNROLL_SIZE;
  row->hot_crowding = crowding(analysis, hot);
  row->outer_crowding = crowding(analysis, hot->parent ? hot->parent : hot);
  row->hot_is_parallel = lc_runs_in_parallel(hot);
  row->hot_is_shared = lc_analysis_of(analysis, hot)->blocks > 1;
  row->hot_code = lc_scaled(lc_analysis_of(analysis, hot)->code / 8);
}

static void encode_store(const lc_analysis *analysis, const lc_node *node, lc_block_row *row) {
  const lc_block_analysis *block = &analysis->blocks[node->id];
  const lc_access *store = node->block.store;
  const double line_elements = analysis->device->line_bytes / lc_dtypes[store->buffer->dtype].bytes;
  const lc_loop_set repeats = ~store->loops;
  const bool sums = node->block.accumulates;
  double lifetime = 1;
  for (const lc_node *loop = block->hot; loop->parent && (repeats & lc_loop_bit(loop));
       loop = loop->parent) {
    lifetime = lc_fmin(lifetime * (double)loop->loop.extent, 1e6);
  }
  LC_FOR_ENCLOSING(loop, node) {
    const double stride = (double)lc_abs(lc_index_scale_of(store->address, loop));
    const bool reduces = sums && (repeats & lc_loop_bit(loop));
    if (loop == node->parent) {
      row->innermost_reduces = reduces;
      row->innermost_contiguous = stride == 1;
    }
    if (loop == block->hot) {
      row->hot_reduces = reduces;
      row->hot_contiguous = stride == 1;
    }
    if (loop == block->hot->parent) {
      row->outer_reduces = reduces;
      row->outer_contiguous = stride == 1;
    }
    if (stride == 1 && (block->body & lc_loop_bit(loop))) {
      row->body_store_run = lc_capped(16 * (double)loop->loop.extent / line_elements, 64);
    }
    if (lc_runs_in_parallel(loop) && analysis->device->threads > 1) {
      // Threads that write short stretches side by side fight over the lines between them.
      const double stretch = stride * (double)loop->loop.extent / analysis->device->threads;
      row->thread_store_run = stride > 0 ? lc_scaled(16 * line_elements / stretch) : 0;
    }
  }
  row->recomputation = sums ? 0 : lc_capped(lc_iterations(node, repeats) - 1, 256);
  row->body_reduction = sums ? lc_scaled(lc_iterations(node, repeats & block->body) - 1) : 0;
  row->accumulator_lifetime = lc_capped(lifetime - 1, 256);
  row->stores_own_buffer = store->buffer->scope != LC_SCOPE_PARAMETER;
  row->stores_to_registers = analysis->in_registers[store->buffer->id];
  row->stores_to_stack = lc_buffer_is_on_stack(store->buffer);
}

static void encode_memory(const lc_analysis *analysis, const lc_node *node, lc_block_row *row) {
  const lc_block_analysis *block = &analysis->blocks[node->id];
  const double executions = lc_fmax(node->block.executions, 1);
  const lc_buffer *own = node->block.store ? node->block.store->buffer : NULL;
  double handed_over = 0;
  for (int i = node->first_access; i < node->access_end; i++) {
    const lc_access *access = analysis->nest->accesses.items[i];
    const lc_buffer *buffer = access->buffer;
    row->stack_loads += !access->is_store && lc_buffer_is_on_stack(buffer) ? 0.5F : 0;
    row->register_loads = row->register_loads > 0 || (!access->is_store && buffer != own &&
                                                      analysis->in_registers[buffer->id]);
    // A buffer that passes between parallel loops may have to move between cores.
    if (buffer->scope != LC_SCOPE_PARAMETER && !buffer->home->parent) {
      handed_over += analysis->device->threads > 1 ? lc_buffer_bytes(buffer) : 0;
    }
  }
  row->stack_loads = (float)lc_fmin(row->stack_loads, 2);
  row->handed_over_bytes = lc_scaled(8 * handed_over / executions);
  row->l1_jumps = lc_scaled(256 * block->l1_jumps / executions);
  row->l2_jumps = lc_scaled(256 * block->l2_jumps / executions);
  row->program_code = lc_scaled(analysis->program->code / 256);
  row->program_to_l2 =
      lc_capped(4 * analysis->program->footprint_bytes / analysis->device->l2_bytes, 64);
  row->program_to_l3 =
      lc_capped(4 * analysis->program->footprint_bytes / analysis->device->l3_bytes, 8);
}

static void encode_block(const lc_analysis *analysis, const lc_node *node, lc_block_row *row) {
  const lc_block_analysis *block = &analysis->blocks[node->id];
  double cycles = 0;
  for (int term = 0; term < LC_TERM_COUNT; term++) {
    const double own = block->work[term] * lc_nominal_cycles[term];
    row->term_cycles[term] = lc_capped(32 * own / lc_fmax(node->block.executions, 1), 4096);
    cycles += own;
  }
  row->cycles = lc_capped(cycles / 4096, 1024);
  int parallel_loops = 0;
  LC_FOR_ENCLOSING(loop, node) {
    parallel_loops += lc_runs_in_parallel(loop);
  }
  row->is_calibrated = analysis->device->costs.cycle > 0;
  row->is_parallel = parallel_loops > 0;
  row->parallel_loops = lc_capped(parallel_loops, 8);
  row->is_threaded = block->busy_threads > 1;
  // Level from two threads on, as the weights have seen no more.
  row->parallel_balance = (float)lc_fmax(block->busy_threads / analysis->device->threads, 0.5);
  encode_operations(node, block, row);
  encode_vectors(analysis->device, block, row);
  encode_loops_around(analysis, node, row);
  encode_memory(analysis, node, row);
  if (node->block.store) {
    encode_store(analysis, node, row);
  }
}

static void encode_strides(const lc_nest *nest, const lc_node *loop, lc_loop_row *row) {
  enum { kInvariant, kContiguous, kStrided, kPatterns };
  int counts[2][kPatterns] = {{0}};
  int page_strides = 0;
  int nonlinear = 0;
  for (int i = loop->first_access; i < loop->access_end; i++) {
    const lc_access *access = nest->accesses.items[i];
    if (!(access->address_loops & lc_loop_bit(loop))) {
      counts[access->is_store][kInvariant]++;
      continue;
    }
    const int64_t stride = lc_abs(lc_index_scale_of(access->address, loop));
    counts[access->is_store][stride == 1 ? kContiguous : kStrided]++;
    nonlinear += stride == 0;
    page_strides += stride >= LC_PAGE_BYTES / lc_dtypes[access->buffer->dtype].bytes;
  }
  const float share = 2.0F / (float)lc_max(loop->access_end - loop->first_access, 2);
  row->invariant_loads = share * (float)counts[0][kInvariant];
  row->contiguous_loads = share * (float)counts[0][kContiguous];
  row->strided_loads = share * (float)counts[0][kStrided];
  row->invariant_stores = share * (float)counts[1][kInvariant];
  row->contiguous_stores = share * (float)counts[1][kContiguous];
  row->strided_stores = share * (float)counts[1][kStrided];
  row->page_strides = share * (float)page_strides;
  row->nonlinear_accesses = share * (float)nonlinear;
}

static void encode_loop(const lc_analysis *analysis, const lc_node *node, lc_loop_row *row) {
  const lc_loop_analysis *own = &analysis->loops[node->id];
  const lc_loop_kind kind = node->loop.kind;
  row->extent = lc_capped((double)node->loop.extent, 1024);
  row->factors_of_two = 0.25F * (float)__builtin_ctzll(node->loop.extent | 16);
  row->is_parallel = kind == LC_LOOP_PARALLEL;
  row->is_vector = kind == LC_LOOP_VECTOR;
  row->is_unrolled = kind == LC_LOOP_UNROLLED;
  row->is_straight = own->is_straight;
  row->is_innermost = !own->is_straight && !own->has_inner_loop;
  row->has_siblings_inside = node->first_child->next != NULL;
  row->code = lc_scaled(own->code / 16);
  row->footprint_to_l1 = lc_capped(8 * own->footprint_bytes / analysis->device->l1_bytes, 64);
  row->crowding = crowding(analysis, node);
  row->footprint_to_l2 = lc_capped(8 * own->footprint_bytes / analysis->device->l2_bytes, 64);
  encode_strides(analysis->nest, node, row);
}

static void encode_buffer(const lc_cpu *device, const lc_buffer *buffer, lc_buffer_row *row) {
  const double bytes = lc_buffer_bytes(buffer);
  const int element_bytes = lc_dtypes[buffer->dtype].bytes;
  const int64_t row_bytes =
      element_bytes * (buffer->rank ? buffer->stored_shape[buffer->rank - 1] : 1);
  row->size_to_line = lc_capped(4 * bytes / device->line_bytes, 256);
  row->size_to_l1 = lc_capped(4 * bytes / device->l1_bytes, 64);
  row->size_to_l2 = lc_capped(4 * bytes / device->l2_bytes, 64);
  row->is_parameter = buffer->scope == LC_SCOPE_PARAMETER;
  row->is_on_stack = lc_buffer_is_on_stack(buffer);
  row->is_float = lc_dtypes[buffer->dtype].is_float;
  row->element_bytes = lc_scaled(element_bytes);
  row->rows_are_whole_lines = row_bytes % (int64_t)device->line_bytes == 0;
  row->is_written = lc_buffer_is_written(buffer);
}

void lc_encode_nodes(const lc_analysis *analysis, lc_graph *graph) {
  const lc_nest *nest = analysis->nest;
  for (int i = 0; i < nest->blocks.count; i++) {
    encode_block(analysis, nest->blocks.items[i],
                 (lc_block_row *)graph->features[LC_NODE_BLOCK] + i);
  }
  for (int i = 0; i < nest->loops.count; i++) {
    encode_loop(analysis, nest->loops.items[i], (lc_loop_row *)graph->features[LC_NODE_LOOP] + i);
  }
  for (int i = 0; i < nest->buffers.count; i++) {
    encode_buffer(analysis->device, nest->buffers.items[i],
                  (lc_buffer_row *)graph->features[LC_NODE_BUFFER] + i);
  }
}
