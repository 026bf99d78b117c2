// Weight files of format 1 name no columns. All have schema 4, whose columns these were. This table
// describes files that exist, so it must never change.
#include "model/columns.h"

// clang-format off
const char *const lc_format1_names[LC_DEVICE_KIND_COUNT][LC_NAME_LIST_COUNT] = {
    [LC_CPU] = {
        [LC_NAMES_TERMS] =
            "arithmetic divisions math_calls latency loads stores lane_moves split_vectors "
            "line_crossings spills branches index_divisions loop_steps code_fetch l2_lines "
            "write_backs l3_lines memory_lines page_walks forwarding_stalls launches allocations "
            "call",
        [LC_NAMES_BLOCK] =
            "executions recomputation operations accesses accumulates is_copy is_fill is_guarded "
            "has_branch has_min_max is_integer has_half element_bytes marked_vector "
            "vectorized_body vectorized_hot_loop is_interleaved carries_lanes_apart "
            "vectors_per_row lane_use whole_vectors lanes_power_of_two hot_vector_gain "
            "body_vector_gain contiguous_loads broadcast_loads gathered_loads scattered_store "
            "body_executions marked_unroll body_reduction body_code body_values body_store_run "
            "innermost_extent innermost_reduces innermost_contiguous hot_extent hot_reduces "
            "hot_contiguous hot_is_parallel hot_is_shared hot_code accumulators invariants "
            "operands pointers register_pressure accumulator_lifetime chains chain_length "
            "stores_own_buffer stores_to_stack stores_to_registers register_loads stack_loads "
            "l1_jumps l2_jumps hot_crowding outer_crowding hot_unroll_margin body_unroll_margin "
            "outer_contiguous outer_reduces handed_over_bytes is_parallel is_threaded "
            "parallel_loops parallel_balance thread_store_run cycles program_code program_to_l2 "
            "program_to_l3",
        [LC_NAMES_LOOP] =
            "extent factors_of_two is_parallel is_vector is_unrolled is_straight is_innermost "
            "has_siblings_inside code footprint_to_l1 crowding footprint_to_l2 invariant_loads "
            "contiguous_loads strided_loads invariant_stores contiguous_stores strided_stores "
            "page_strides nonlinear_accesses",
        [LC_NAMES_BUFFER] =
            "size_to_line size_to_l1 size_to_l2 is_parameter is_on_stack is_written is_float "
            "element_bytes rows_are_whole_lines",
    },
    [LC_GPU] = {
        [LC_NAMES_TERMS] =
            "arithmetic special_functions index_arithmetic guards loop_steps memory_instructions "
            "code_fetch tensor_core shared_loads shared_stores bank_conflicts global_lines "
            "global_sectors spills unmarked_arrays l2_spills memory_spills l2_loads l2_stores "
            "memory_loads memory_stores block_starts serial_issue dependencies shared_waits "
            "global_waits barriers waves cold_code launches",
        [LC_NAMES_BLOCK] =
            "issue_pipe tensor_pipe load_store_pipe l2_pipe memory_pipe dispatch_pipe "
            "latency_pipe threads lane_use scheduler_balance blocks_per_sm sm_balance "
            "resident_blocks resident_warps occupancy waves wave_balance registers "
            "register_pressure register_room shared_use shared_room kernel_code kernel_time "
            "kernel_sums pipeline_depth stage_steps stage_time stage_is_straight stage_fetches "
            "program_to_l2 wave_to_l2 stage_to_l1 accumulates is_fill is_fetch stores_global "
            "is_guarded has_branch has_half reduces_across_threads is_in_stage operations "
            "active_share virtual_threads vector_lanes marked_unroll body_executions "
            "body_reduction body_code rolled_loops hot_extent hot_reduces innermost_extent "
            "innermost_reduces chains uses_local_memory index_divisions body_global_loads "
            "body_shared_loads shared_reuse shared_width shared_broadcast conflict_ways "
            "global_width sector_waste line_waste tile_waste tile_run l1_reuse "
            "unmarked_array_unroll",
        [LC_NAMES_LOOP] =
            "extent factors_of_two is_grid_block is_thread is_virtual_thread is_vector "
            "is_unrolled is_straight is_stage is_pipelined reduces code invariant_shared "
            "contiguous_shared strided_shared invariant_global contiguous_global strided_global "
            "nonlinear_accesses",
        [LC_NAMES_BUFFER] =
            "is_global is_shared is_local is_fragment is_written element_bytes size row_bytes "
            "row_alignment",
    },
};
// clang-format on
