// A program's nest and graph, for Python. It holds a nest as a pointer, from read_nest until
// destroy_nest.
#include <stdlib.h>
#include <string.h>

#include "features/gpu/analysis.h"
#include "nest/footprint.h"
#include "nest/hazards.h"
#include "tvm/device.h"
#include "tvm/reader.h"

static lc_status read_or_unpack(const TVMFFIAny *source, lc_nest *nest, lc_error *error) {
  const TVMFFIByteArray packed = lc_ffi_as_bytes(source);
  if (packed.size == 0) {
    return lc_read_tir(*source, true, nest, error);
  }
  LC_TRY(lc_nest_unpack(nest, packed.data, packed.size, error));
  return lc_nest_finish(nest, error);
}

// (program, or its packed nest) -> nest
LC_EXPORT(read_nest, 1) {
  lc_nest *nest = lc_nest_create();
  const lc_status status = nest ? read_or_unpack(args, nest, error) : LC_OUT_OF_MEMORY(error);
  if (status == LC_OK) {
    *result = lc_ffi_pointer(nest);
  } else {
    lc_nest_destroy(nest);
  }
  return status;
}

// (program) -> bytes
LC_EXPORT(pack_nest, 1) {
  lc_nest *nest = lc_nest_create();
  lc_status status =
      nest ? lc_read_tir_as_built(args[0], false, nest, error) : LC_OUT_OF_MEMORY(error);
  status = status == LC_OK ? lc_ffi_make_packed(nest, result, error) : status;
  lc_nest_destroy(nest);
  return status;
}

LC_EXPORT(destroy_nest, 1) {
  lc_nest_destroy(args[0].v_ptr);
  return LC_OK;
}

LC_EXPORT(fingerprint, 1) {
  *result = lc_ffi_int((int64_t)lc_nest_fingerprint(args[0].v_ptr));
  return LC_OK;
}

// (nest) -> text, or None
LC_EXPORT(hazard, 1) {
  const char *found = lc_nest_hazard(args[0].v_ptr);
  return found ? lc_ffi_make_text(found, result) : LC_OK;
}

// (nest, with names) -> text
LC_EXPORT(dump, 2) {
  char *text = lc_nest_dump(args[0].v_ptr, lc_ffi_as_number(&args[1]) != 0);
  const lc_status status = text ? lc_ffi_make_text(text, result) : LC_OUT_OF_MEMORY(error);
  free(text);
  return status;
}

static lc_status by_dtype(const double *counts, TVMFFIAny *map, lc_error *error) {
  TVMFFIAny pairs[2 * LC_DTYPE_COUNT];
  int count = 0;
  for (int dtype = 0; dtype < LC_DTYPE_COUNT; dtype++) {
    if (counts[dtype] > 0) {
      pairs[count++] = lc_ffi_text(lc_dtypes[dtype].text);
      pairs[count++] = lc_ffi_float(counts[dtype]);
    }
  }
  return lc_ffi_make_map(pairs, count, map, error);
}

// (nest) -> lc_counts' fields, in order
LC_EXPORT(counts, 1) {
  const lc_counts counts = lc_nest_count(args[0].v_ptr);
  const double *tables[] = {counts.operations, counts.loaded_bytes, counts.stored_bytes};
  TVMFFIAny items[] = {{0},
                       {0},
                       {0},
                       lc_ffi_float(counts.longest_reduction),
                       lc_ffi_int(counts.index_bound),
                       lc_ffi_int(counts.exact)};
  for (int i = 0; i < LC_COUNT_OF(tables); i++) {
    const lc_status status = by_dtype(tables[i], &items[i], error);
    if (status != LC_OK) {
      lc_ffi_release_all(items, i);
      return status;
    }
  }
  return lc_ffi_make_list(items, LC_COUNT_OF(items), result, error);
}

// (nest) -> elements, with a row for the whole program and then one for each loop
LC_EXPORT(footprints, 1) {
  const lc_nest *nest = args[0].v_ptr;
  void *data = NULL;
  LC_TRY(lc_ffi_make_matrix(LC_FFI_FLOAT64, nest->loops.count + 1, nest->buffers.count, &data,
                            result, error));
  double *next = data;
  for (int row = 0; row <= nest->loops.count; row++) {
    const lc_node *loop = row ? nest->loops.items[row - 1] : &nest->root;
    for (int i = 0; i < nest->buffers.count; i++) {
      *next++ = lc_footprint(loop, nest->buffers.items[i], NULL).count;
    }
  }
  return LC_OK;
}

static lc_status export_graph(const lc_graph *graph, TVMFFIAny *result, lc_error *error) {
  const int *counts = graph->counts;
  const int terms = lc_term_count(graph->device_kind);
  const struct {
    const void *data;
    DLDataType dtype;
    int rows;
    int columns;
  } arrays[] = {
#define LC_FEATURE_ARRAY(name, text)                                        \
  {graph->features[LC_NODE_##name], LC_FFI_FLOAT32, counts[LC_NODE_##name], \
   lc_feature_count(graph->device_kind, LC_NODE_##name)},
      {graph->edges, LC_FFI_INT32, graph->edge_count, sizeof(lc_edge) / sizeof(int32_t)},
      {graph->work, LC_FFI_FLOAT32, counts[LC_NODE_BLOCK], terms},
      {graph->nominal_seconds, LC_FFI_FLOAT32, counts[LC_NODE_BLOCK], terms},
      LC_NODE_KINDS(LC_FEATURE_ARRAY)};
  TVMFFIAny items[LC_COUNT_OF(arrays) + 1];
  items[LC_COUNT_OF(arrays)] = lc_ffi_int(graph->device_kind);
  for (int i = 0; i < LC_COUNT_OF(arrays); i++) {
    void *copy = NULL;
    const lc_status status = lc_ffi_make_matrix(arrays[i].dtype, arrays[i].rows, arrays[i].columns,
                                                &copy, &items[i], error);
    if (status != LC_OK) {
      lc_ffi_release_all(items, i);
      return status;
    }
    memcpy(copy, arrays[i].data, sizeof(float) * arrays[i].rows * arrays[i].columns);
  }
  return lc_ffi_make_list(items, LC_COUNT_OF(items), result, error);
}

// (nest, target, device description) -> edges, work, nominal seconds, each kind's features,
// and the kind of device
LC_EXPORT(graph, 3) {
  lc_device_source devices;
  LC_TRY(lc_device_source_init(&devices, args[2], error));
  lc_graph *graph = NULL;
  lc_status status = lc_device_source_aim(&devices, args[1], error);
  status =
      status == LC_OK ? lc_graph_create(args[0].v_ptr, &devices.device, &graph, error) : status;
  status = status == LC_OK ? export_graph(graph, result, error) : status;
  lc_graph_destroy(graph);
  lc_device_source_release(&devices);
  return status;
}

// (kind of device) -> schema version, the number of terms, then the names of edge kinds and of each
// kind's features. A block's features start with the terms.
LC_EXPORT(vocabulary, 1) {
#define LC_NAME(name, text) lc_ffi_text(text),
  enum { kMaxColumns = 256, kFirstFeatures = 3 };
  const lc_device_kind device = lc_ffi_as_number(&args[0]) == LC_GPU ? LC_GPU : LC_CPU;
  TVMFFIAny edges[] = {LC_EDGE_KINDS(LC_NAME)};
  TVMFFIAny items[kFirstFeatures + LC_NODE_KIND_COUNT] = {lc_ffi_int(LC_SCHEMA_VERSION),
                                                          lc_ffi_int(lc_term_count(device))};
  lc_status status = lc_ffi_make_list(edges, LC_COUNT_OF(edges), &items[2], error);
  for (int kind = 0; status == LC_OK && kind < LC_NODE_KIND_COUNT; kind++) {
    TVMFFIAny names[kMaxColumns];
    for (int column = 0; column < kMaxColumns; column++) {
      names[column] = lc_ffi_text(lc_feature_name(device, kind, column));
    }
    status = lc_ffi_make_list(names, lc_feature_count(device, kind), &items[kFirstFeatures + kind],
                              error);
  }
  if (status != LC_OK) {
    lc_ffi_release_all(items, LC_COUNT_OF(items));
    return status;
  }
  return lc_ffi_make_list(items, LC_COUNT_OF(items), result, error);
}

// (nest, GPU description) -> a row for each kernel: grid blocks, threads, registers, shared bytes,
// resident blocks, and whether it uses local memory
LC_EXPORT(gpu_kernels, 2) {
  enum { kColumns = 6 };
  lc_device_source devices;
  LC_TRY(lc_device_source_init(&devices, args[1], error));
  if (devices.device.kind != LC_GPU) {
    return LC_FAIL(error, LC_INVALID, "the device is no GPU");
  }
  lc_arena arena = {0};
  const lc_gpu_analysis analysis = lc_gpu_analyse(args[0].v_ptr, &devices.device.gpu, &arena);
  void *data = NULL;
  const lc_status status = arena.failed ? LC_OUT_OF_MEMORY(error)
                                        : lc_ffi_make_matrix(LC_FFI_FLOAT64, analysis.kernel_count,
                                                             kColumns, &data, result, error);
  for (int b = 0; status == LC_OK && b < analysis.nest->blocks.count; b++) {
    const lc_gpu_kernel *kernel = analysis.blocks[b].kernel;
    double *row = (double *)data + (kernel - analysis.kernels) * kColumns;
    const double values[kColumns] = {
        kernel->grid,      kernel->threads,
        kernel->registers, kernel->shared_bytes,
        kernel->resident,  row[kColumns - 1] > 0 || analysis.blocks[b].work[LC_GPU_SPILLS] > 0};
    memcpy(row, values, sizeof values);
  }
  lc_arena_release(&arena);
  return status;
}
