#include <string.h>

#include "tvm/reader.h"

typedef struct known_function {
  const char *name;
  lc_op op;
} known_function;

// clang-format off
static const known_function known_functions[] = {
    {"sqrt", LC_OP_SQRT}, {"rsqrt", LC_OP_SQRT},
    {"exp", LC_OP_MATH}, {"exp2", LC_OP_MATH}, {"exp10", LC_OP_MATH}, {"erf", LC_OP_MATH},
    {"log", LC_OP_MATH}, {"log2", LC_OP_MATH}, {"log10", LC_OP_MATH}, {"log1p", LC_OP_MATH},
    {"sin", LC_OP_MATH}, {"cos", LC_OP_MATH}, {"tan", LC_OP_MATH}, {"sigmoid", LC_OP_MATH},
    {"sinh", LC_OP_MATH}, {"cosh", LC_OP_MATH}, {"tanh", LC_OP_MATH}, {"pow", LC_OP_MATH},
    {"asin", LC_OP_MATH}, {"acos", LC_OP_MATH}, {"atan", LC_OP_MATH}, {"atan2", LC_OP_MATH},
    {"asinh", LC_OP_MATH}, {"acosh", LC_OP_MATH}, {"atanh", LC_OP_MATH}, {"hypot", LC_OP_MATH},
    {"fmod", LC_OP_MATH}, {"ldexp", LC_OP_MATH}, {"nextafter", LC_OP_MATH},
    {"fabs", LC_OP_SIMPLE}, {"floor", LC_OP_SIMPLE}, {"ceil", LC_OP_SIMPLE},
    {"round", LC_OP_SIMPLE}, {"trunc", LC_OP_SIMPLE}, {"nearbyint", LC_OP_SIMPLE},
    {"popcount", LC_OP_SIMPLE}, {"clz", LC_OP_SIMPLE}, {"isnan", LC_OP_SIMPLE},
    {"copysign", LC_OP_SIMPLE}, {"reinterpret", LC_OP_SIMPLE},
    {"call_llvm_pure_intrin", LC_OP_SIMPLE},
};
// clang-format on

// What loopcast/lowering/approximations.py makes of each: multiply-adds or the like, and divisions.
static const struct {
  const char *name;
  int steps;
  bool divides;
} approximations[] = {
    {"exp", 15, false}, {"sigmoid", 16, true}, {"erf", 16, true}, {"tanh", 14, true}};

static lc_dtype dtype_of(TVMFFIAny expr) {
  return lc_read_dtype(LC_GET(expr, EXPR, ty));
}

static lc_expr *read_variable(lc_reader *reader, TVMFFIAny variable) {
  lc_expr *value = lc_map_get(&reader->values, variable.v_uint64);
  if (value) {
    return value;
  }
  const lc_dtype dtype = dtype_of(variable);
  if (dtype != LC_INT32 && dtype != LC_INT64) {
    return lc_expr_scalar(reader->nest, dtype, -1);
  }
  reader->nest->estimated = true;  // A size, or an offset, that comes at run time.
  return lc_expr_integer(reader->nest, LC_ASSUMED_EXTENT);
}

static lc_expr *read_binary(lc_reader *reader, TVMFFIAny expr) {
  const lc_tvm_binary binary = lc_tvm_get_binary(expr);
  lc_expr *left = lc_read_expr(reader, binary.left);
  lc_expr *right = lc_read_expr(reader, binary.right);
  // Index arithmetic has no type, and is most of what there is to read.
  const bool is_index = left && right && left->op == LC_OP_INDEX && right->op == LC_OP_INDEX;
  reader->has_divided |= is_index && (binary.op == LC_OP_DIV || binary.op == LC_OP_MOD ||
                                      binary.op == LC_OP_FLOOR_DIV || binary.op == LC_OP_FLOOR_MOD);
  return lc_expr_binary(reader->nest, binary.op, is_index ? LC_INT64 : dtype_of(expr), left, right);
}

static lc_expr *read_unary(lc_reader *reader, lc_op op, TVMFFIAny expr, lc_tvm_field field) {
  lc_expr *operand = lc_read_expr(reader, lc_tvm_get(expr, field));
  return lc_expr_apply(reader->nest, op, dtype_of(expr), NULL, 1, &operand);
}

static lc_expr *read_when(lc_reader *reader, lc_expr *condition, TVMFFIAny expr) {
  lc_nest_open_condition(reader->nest, condition);
  lc_expr *value = lc_read_expr(reader, expr);
  lc_nest_close_condition(reader->nest);
  return value;
}

static lc_expr *read_branch(lc_reader *reader, TVMFFIAny call, const TVMFFIAny *args) {
  lc_expr *operands[3] = {lc_read_expr(reader, args[0])};
  operands[1] = read_when(reader, operands[0], args[1]);
  operands[2] = read_when(
      reader, lc_expr_apply(reader->nest, LC_OP_NOT, LC_BOOL, NULL, 1, operands), args[2]);
  return lc_expr_apply(reader->nest, LC_OP_BRANCH, dtype_of(call), NULL, 3, operands);
}

// An expression with as much work as the function's polynomial approximation, or NULL if it has
// none. Its last operation carries the function's name.
static lc_expr *approximate(lc_nest *nest, const char *name, lc_expr *value) {
  for (int i = 0; i < LC_COUNT_OF(approximations); i++) {
    if (strcmp(name, approximations[i].name) == 0) {
      if (approximations[i].divides) {
        value = lc_expr_apply(nest, LC_OP_SQRT, LC_FLOAT32, "", 1, &value);
      }
      for (int left = approximations[i].steps; left-- > 0;) {
        value = lc_expr_apply(nest, LC_OP_SIMPLE, LC_FLOAT32, left ? "" : name, 1, &value);
      }
      return value;
    }
  }
  return NULL;
}

static lc_expr *read_call(lc_reader *reader, TVMFFIAny call) {
  const TVMFFIAny callee = LC_GET(call, CALL, op);
  const TVMFFIAny text =
      lc_tvm_type_of(callee) == LC_TVM_OPERATOR ? LC_GET(callee, OPERATOR, name) : (TVMFFIAny){0};
  const char *name = strrchr(lc_ffi_as_text(&text), '.');
  name = name ? name + 1 : "call";
  const lc_ffi_list_view args = LC_GET_LIST(call, CALL, args);
  if (args.count == 3 && strcmp(name, "if_then_else") == 0) {
    return read_branch(reader, call, args.items);
  }
  if (args.count == 1 && strcmp(name, "likely") == 0) {
    return lc_read_expr(reader, args.items[0]);
  }
  lc_op op = LC_OP_CALL;
  for (int i = 0; op == LC_OP_CALL && i < LC_COUNT_OF(known_functions); i++) {
    op = strcmp(name, known_functions[i].name) == 0 ? known_functions[i].op : op;
  }
  lc_expr **operands = LC_NEW(&reader->nest->arena, lc_expr *, args.count);
  for (int i = 0; operands && i < args.count; i++) {
    operands[i] = lc_read_expr(reader, args.items[i]);
  }
  if (operands && args.count == 3 && strcmp(name, "fma") == 0) {
    lc_expr *product =
        lc_expr_binary(reader->nest, LC_OP_MUL, dtype_of(call), operands[0], operands[1]);
    return lc_expr_binary(reader->nest, LC_OP_ADD, dtype_of(call), product, operands[2]);
  }
  const bool may_approximate =
      reader->approximates && operands && args.count == 1 && dtype_of(call) == LC_FLOAT32;
  lc_expr *approximation = may_approximate ? approximate(reader->nest, name, operands[0]) : NULL;
  return approximation
             ? approximation
             : lc_expr_apply(reader->nest, op, dtype_of(call), name, args.count, operands);
}

static lc_expr *read_select(lc_reader *reader, TVMFFIAny expr) {
  lc_expr *operands[3];
  operands[0] = lc_read_expr(reader, LC_GET(expr, SELECT, condition));
  operands[1] = lc_read_expr(reader, LC_GET(expr, SELECT, true_value));
  operands[2] = lc_read_expr(reader, LC_GET(expr, SELECT, false_value));
  return lc_expr_apply(reader->nest, LC_OP_SELECT, dtype_of(expr), NULL, 3, operands);
}

static lc_expr *read_ramp(lc_reader *reader, TVMFFIAny expr) {
  lc_expr *base = lc_read_expr(reader, LC_GET(expr, RAMP, base));
  if (!reader->lane) {
    return base;
  }
  lc_expr *stride = lc_read_expr(reader, LC_GET(expr, RAMP, stride));
  lc_expr *offset = lc_expr_binary(reader->nest, LC_OP_MUL, LC_INT64, reader->lane, stride);
  return lc_expr_binary(reader->nest, LC_OP_ADD, LC_INT64, base, offset);
}

static lc_expr *read_node(lc_reader *reader, TVMFFIAny expr) {
  lc_nest *nest = reader->nest;
  switch (lc_tvm_type_of(expr)) {
    case LC_TVM_VAR:
      return read_variable(reader, expr);
    case LC_TVM_INT:
      return lc_expr_integer(nest, lc_tvm_integer(expr, INT64_MAX));
    case LC_TVM_FLOAT:
      return lc_expr_constant(nest, dtype_of(expr), LC_GET(expr, FLOAT, value).v_float64);
    case LC_TVM_BINARY:
      return read_binary(reader, expr);
    case LC_TVM_LOAD:
      return lc_read_element(reader, LC_GET(expr, LOAD, source), LC_GET_LIST(expr, LOAD, indices),
                             NULL);
    case LC_TVM_CALL:
      return read_call(reader, expr);
    case LC_TVM_CAST:
      return read_unary(reader, LC_OP_CAST, expr, LC_FIELD_CAST_value);
    case LC_TVM_NOT:
      return read_unary(reader, LC_OP_NOT, expr, LC_FIELD_NOT_a);
    case LC_TVM_BIT_NOT:
      return read_unary(reader, LC_OP_SIMPLE, expr, LC_FIELD_BIT_NOT_a);
    case LC_TVM_SELECT:
      return read_select(reader, expr);
    case LC_TVM_LET:
      lc_reader_bind(reader, LC_GET(expr, LET, var),
                     lc_read_expr(reader, LC_GET(expr, LET, value)));
      return lc_read_expr(reader, LC_GET(expr, LET, body));
    case LC_TVM_RAMP:
      return read_ramp(reader, expr);
    case LC_TVM_BROADCAST:
      return lc_read_expr(reader, LC_GET(expr, BROADCAST, value));
    default:
      nest->estimated = true;
      return lc_expr_scalar(nest, LC_OTHER, -1);
  }
}

lc_expr *lc_read_expr(lc_reader *reader, TVMFFIAny expr) {
  if (!lc_reader_descend(reader)) {
    return NULL;
  }
  lc_expr *result = read_node(reader, expr);
  reader->depth--;
  return result;
}
