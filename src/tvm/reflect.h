// Every type, field and hot function of TVM's that we use, resolved by name once. Type indices
// and offsets are assigned at run time, so none is ever written down.
#ifndef LOOPCAST_TVM_REFLECT_H
#define LOOPCAST_TVM_REFLECT_H

#include "loopcast/nest.h"
#include "tvm/ffi.h"

#define LC_TVM_TYPES(X)                                \
  X(MODULE, "ir.IRModule")                             \
  X(GLOBAL_VAR, "ir.GlobalVar")                        \
  X(FUNCTION, "tirx.PrimFunc")                         \
  X(ATTRIBUTES, "ir.DictAttrs")                        \
  X(FOR, "tirx.For")                                   \
  X(WHILE, "tirx.While")                               \
  X(IF, "tirx.IfThenElse")                             \
  X(SEQUENCE, "tirx.SeqStmt")                          \
  X(ATTRIBUTE, "tirx.AttrStmt")                        \
  X(BIND, "tirx.Bind")                                 \
  X(ASSERT, "tirx.AssertStmt")                         \
  X(ALLOCATE, "tirx.AllocBuffer")                      \
  X(DECLARE, "tirx.DeclBuffer")                        \
  X(EVALUATE, "tirx.Evaluate")                         \
  X(STORE, "tirx.BufferStore")                         \
  X(REALIZE, "s_tir.SBlockRealize")                    \
  X(BLOCK, "s_tir.SBlock")                             \
  X(MATCH, "s_tir.MatchBufferRegion")                  \
  X(ITER_VAR, "tirx.IterVar")                          \
  X(RANGE, "ir.Range")                                 \
  X(REGION, "ir.TensorRegion")                         \
  X(EXPR, "ir.Expr")                                   \
  X(VAR, "ir.Var")                                     \
  X(INT, "ir.IntImm")                                  \
  X(FLOAT, "ir.FloatImm")                              \
  X(LOAD, "ir.TensorLoad")                             \
  X(CALL, "ir.Call")                                   \
  X(OPERATOR, "ir.Op")                                 \
  X(CAST, "prim.Cast")                                 \
  X(NOT, "prim.Not")                                   \
  X(BIT_NOT, "prim.BitwiseNot")                        \
  X(SELECT, "prim.Select")                             \
  X(LET, "prim.Let")                                   \
  X(RAMP, "prim.Ramp")                                 \
  X(BROADCAST, "prim.Broadcast")                       \
  X(PRIM_TYPE, "ir.PrimType")                          \
  X(BUFFER_TYPE, "tirx.BufferType")                    \
  X(TARGET, "target.Target")                           \
  X(TARGET_KIND, "target.TargetKind")                  \
  X(CANDIDATE, "s_tir.meta_schedule.MeasureCandidate") \
  X(RESULT, "s_tir.meta_schedule.RunnerResult")        \
  X(CONTEXT, "s_tir.meta_schedule.TuneContext")

// Operations with fields `a` and `b`: our operation, TVM's type, whether to swap the operands.
#define LC_TVM_BINARIES(X)             \
  X(ADD, "prim.Add", false)            \
  X(SUB, "prim.Sub", false)            \
  X(MUL, "prim.Mul", false)            \
  X(DIV, "prim.Div", false)            \
  X(MOD, "prim.Mod", false)            \
  X(FLOOR_DIV, "prim.FloorDiv", false) \
  X(FLOOR_MOD, "prim.FloorMod", false) \
  X(MIN, "prim.Min", false)            \
  X(MAX, "prim.Max", false)            \
  X(EQ, "prim.EQ", false)              \
  X(NE, "prim.NE", false)              \
  X(LT, "prim.LT", false)              \
  X(LE, "prim.LE", false)              \
  X(LT, "prim.GT", true)               \
  X(LE, "prim.GE", true)               \
  X(AND, "prim.And", false)            \
  X(OR, "prim.Or", false)              \
  X(BIT_AND, "prim.BitwiseAnd", false) \
  X(BIT_OR, "prim.BitwiseOr", false)   \
  X(BIT_XOR, "prim.BitwiseXor", false) \
  X(SHIFT_LEFT, "prim.LShift", false)  \
  X(SHIFT_RIGHT, "prim.RShift", false)

// clang-format off
#define LC_TVM_FIELDS(X)                                                                       \
  X(MODULE, functions) X(GLOBAL_VAR, name_hint) X(FUNCTION, params) X(FUNCTION, body)          \
  X(FUNCTION, attrs) X(ATTRIBUTES, __dict__)                                                   \
  X(FOR, loop_var) X(FOR, min) X(FOR, extent) X(FOR, kind) X(FOR, body)                        \
  X(FOR, thread_binding) X(FOR, annotations) X(FOR, step)                                      \
  X(WHILE, condition) X(WHILE, body) X(IF, condition) X(IF, then_case) X(IF, else_case)        \
  X(SEQUENCE, seq) X(BIND, var) X(BIND, value) X(DECLARE, buffer) X(EVALUATE, value)           \
  X(ATTRIBUTE, node) X(ATTRIBUTE, attr_key) X(ATTRIBUTE, value) X(ATTRIBUTE, body)             \
  X(STORE, buffer) X(STORE, value) X(STORE, indices)                                           \
  X(REALIZE, iter_values) X(REALIZE, predicate) X(REALIZE, block)                              \
  X(BLOCK, iter_vars) X(BLOCK, reads) X(BLOCK, writes) X(BLOCK, name_hint)                     \
  X(BLOCK, match_buffers) X(BLOCK, annotations) X(BLOCK, init) X(BLOCK, body)                  \
  X(MATCH, buffer) X(MATCH, source) X(RANGE, min) X(RANGE, extent)                             \
  X(ITER_VAR, dom) X(ITER_VAR, var) X(ITER_VAR, iter_type) X(ITER_VAR, thread_tag)             \
  X(REGION, source) X(REGION, region) X(EXPR, ty) X(VAR, name) X(INT, value) X(FLOAT, value)   \
  X(LOAD, source) X(LOAD, indices) X(CALL, op) X(CALL, args) X(OPERATOR, name)                 \
  X(CAST, value) X(NOT, a) X(BIT_NOT, a) X(LET, var) X(LET, value) X(LET, body)                \
  X(SELECT, condition) X(SELECT, true_value) X(SELECT, false_value)                            \
  X(RAMP, base) X(RAMP, stride) X(RAMP, lanes) X(BROADCAST, value) X(PRIM_TYPE, dtype)         \
  X(BUFFER_TYPE, dtype) X(BUFFER_TYPE, storage_scope) X(BUFFER_TYPE, shape)                    \
  X(TARGET, kind) X(TARGET, attrs) X(TARGET_KIND, name) X(CANDIDATE, sch)                      \
  X(RESULT, run_secs) X(RESULT, error_msg) X(CONTEXT, mod) X(CONTEXT, target)
// clang-format on

#define LC_DECLARE_TVM_TYPE(name, key) LC_TVM_##name,
#define LC_DECLARE_TVM_FIELD(type, field) LC_FIELD_##type##_##field,
typedef enum lc_tvm_type {
  LC_TVM_OTHER,
  LC_TVM_BINARY,
  LC_TVM_TYPES(LC_DECLARE_TVM_TYPE) LC_TVM_TYPE_COUNT
} lc_tvm_type;
typedef enum lc_tvm_field { LC_TVM_FIELDS(LC_DECLARE_TVM_FIELD) LC_FIELD_COUNT } lc_tvm_field;

typedef struct lc_tvm_binary {
  lc_op op;
  TVMFFIAny left;
  TVMFFIAny right;
} lc_tvm_binary;

// Must have succeeded before the rest is used. It names whatever this TVM lacks. Thread-safe.
LC_CHECKED lc_status lc_reflect_init(lc_error *error);

// All that follow give views, which last as long as the object that they are read from.
lc_tvm_type lc_tvm_type_of(TVMFFIAny value);

// `object` must be of the field's type, or None, which gives None.
TVMFFIAny lc_tvm_get(TVMFFIAny object, lc_tvm_field field);
#define LC_GET(object, type, field) lc_tvm_get(object, LC_FIELD_##type##_##field)

static inline lc_ffi_list_view lc_tvm_get_list(TVMFFIAny object, lc_tvm_field field) {
  const TVMFFIAny list = lc_tvm_get(object, field);
  return lc_ffi_as_list(&list);
}
#define LC_GET_LIST(object, type, field) lc_tvm_get_list(object, LC_FIELD_##type##_##field)

lc_tvm_binary lc_tvm_get_binary(TVMFFIAny object);

// A plain integer or an IntImm; `fallback` for anything else.
int64_t lc_tvm_integer(TVMFFIAny value, int64_t fallback);

// None if the Map has no such key.
TVMFFIAny lc_tvm_lookup(TVMFFIAny map, const char *key);
// 0 if it has no number under that key.
double lc_tvm_number(TVMFFIAny map, const char *key);

// The kernel in a candidate, a schedule or a module: its `main`, or else its only PrimFunc.
// A PrimFunc gives itself. The caller releases `function`.
LC_CHECKED lc_status lc_tvm_find_kernel(TVMFFIAny source, TVMFFIAny *function, lc_error *error);

#endif
