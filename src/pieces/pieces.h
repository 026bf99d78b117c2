// Runs a kernel whose sizes vary, by calling programs of fixed sizes on pieces of its tensors.
//
// Reading guide: cover.c cuts one axis into pieces at the least cost, run.c walks the pieces, and
// staging.c copies those that a program cannot use in place. sizes.c checks a call's sizes.
// views.c runs a kernel of fixed sizes on parts of larger tensors.
//
// This is linked into users' libraries, beside a table that is generated for each kernel. So it
// needs nothing but libc. All of it may be called from any thread.
#ifndef LOOPCAST_PIECES_PIECES_H
#define LOOPCAST_PIECES_PIECES_H

#include <stdbool.h>
#include <stdint.h>

enum { LC_PIECE_AXES = 4, LC_PIECE_SIZES = 4, LC_PIECE_RANK = 8, LC_PIECE_OPERANDS = 32 };

// dlpack.h's DLTensor, tvm-ffi's TVMFFIAny and TVM's parallel tasks, whose layouts are fixed.
typedef struct lc_dl_tensor {
  void *data;
  int32_t device_type, device_id, rank;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} lc_dl_tensor;

typedef struct lc_packed_value {
  int32_t type_index;
  uint32_t padding;
  union {
    void *pointer;
    int64_t integer;
    double real;
  };
} lc_packed_value;

typedef struct lc_task_group {
  void *barrier;
  int32_t count;
} lc_task_group;

enum { LC_INTEGER = 1, LC_BOOLEAN, LC_REAL, LC_DL_TENSOR_POINTER = 7, LC_TENSOR_OBJECT = 70 };
enum { LC_DL_CPU = 1, LC_DL_INT = 0, LC_DL_FLOAT = 2, LC_DL_BFLOAT = 4 };

typedef int lc_packed_function(void *self, const lc_packed_value *arguments, int32_t count,
                               lc_packed_value *result);
typedef int lc_parallel_task(int number, const lc_task_group *group, void *data);
typedef int lc_task_launcher(lc_parallel_task *task, void *data, int count);
typedef void *lc_workspace_allocator(int device_type, int device, uint64_t bytes, int code,
                                     int bits);
typedef int lc_workspace_releaser(int device_type, int device, void *memory);
// Tells the caller why a call fails.
typedef void lc_raise_function(const char *kind, const char *message);

typedef struct lc_piece_axis {
  int count;
  int64_t sizes[LC_PIECE_SIZES];  // Rising.
  double costs[LC_PIECE_SIZES];   // Of one piece of each size, in any unit.
  bool is_summed;                 // Then the pieces' results are added up.
} lc_piece_axis;

// In an operand's `axes`. Otherwise an entry is an axis's position, counted from 1. A joined
// dimension counts as a part of the next, and is 1 to the programs.
enum { LC_FIXED_DIMENSION = 0, LC_JOINED_DIMENSION = -1 };

typedef struct lc_piece_operand {
  int argument;  // Its position in a call of the whole kernel.
  bool is_result;
  bool is_strided;  // The programs follow its strides, so only a padded piece is copied.
  int rank;         // 0 for an input that the programs get as it is.
  int axes[LC_PIECE_RANK];
} lc_piece_operand;

typedef struct lc_pieces {
  int axis_count;
  lc_piece_axis axes[LC_PIECE_AXES];  // The summed ones come last.
  int operand_count;
  lc_piece_operand operands[LC_PIECE_OPERANDS];
  // One for each choice of a size along every axis. The last axis changes fastest.
  lc_packed_function *const *programs;
  lc_task_launcher *const *launcher;  // NULL on one thread.
  lc_raise_function *raise;
  // Copies are in a kernel's workspace, which an export plans ahead.
  lc_workspace_allocator *const *allocate;
  lc_workspace_releaser *const *release;
} lc_pieces;

// How many pieces of each size cover the extent. They are laid from the largest to the smallest,
// and only the last may run past the end.
void lc_cover(const lc_piece_axis *axis, int64_t extent, int64_t counts[LC_PIECE_SIZES]);

// Gives 0, or -1 once it or a program has raised an error.
int lc_run_pieces(const lc_pieces *pieces, const lc_packed_value *arguments, int32_t count);

// The part of an argument that a kernel gets in its place.
typedef struct lc_view {
  int argument;
  int64_t first_element;
  int64_t shape[LC_PIECE_RANK];
  int64_t strides[LC_PIECE_RANK];
} lc_view;

// For a model's own tensors, so nothing is checked but by the kernel. It takes up to
// LC_PIECE_OPERANDS arguments.
int lc_run_on_views(lc_packed_function *kernel, const lc_view *views, int view_count,
                    const lc_packed_value *arguments, int32_t count);

typedef struct lc_size_range {
  int argument;
  int dimension;
  int64_t low, high;
  const char *rule;  // A sentence that names the size and its range, without its full stop.
} lc_size_range;

// Gives 0, or raises an error and gives -1. What is no tensor of that rank is left to the kernel.
int lc_require_sizes(const lc_size_range *ranges, int range_count, const lc_packed_value *arguments,
                     int32_t count, lc_raise_function *raise);

// Gives 0 if a scalar parameter holds this size. Else it raises the message, and gives -1.
int lc_require_parameter(const lc_packed_value *parameter, int64_t size, const char *message,
                         lc_raise_function *raise);

// -1 if the value is no tensor with that dimension.
int64_t lc_size_of(const lc_packed_value *value, int dimension);

// NULL if the value is no tensor.
const lc_dl_tensor *lc_tensor_in(const lc_packed_value *value);

#endif
