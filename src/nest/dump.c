// The canonical form as text. In a dump, loops are i0, i1, ... by depth, and buffers b0, b1, ...
#include "nest/dump.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

typedef struct printer {
  lc_text text;
  bool with_names;  // As comments.
  bool is_natural;  // With the program's own names in the code, and infix operators.
} printer;

// Loops that were merged, or are parts of one, get a mark.
static void print_loop_name(printer *out, const lc_node *loop) {
  if (!out->is_natural || !*loop->name) {
    lc_text_add(&out->text, "i%d", loop->depth);
    return;
  }
  const bool is_merged = loop->loop.first_source != loop->loop.last_source;
  lc_text_add(&out->text, "%s%s", loop->name, is_merged ? "_etc" : "");
  LC_FOR_ENCLOSING(outer, loop) {
    lc_text_add(&out->text, "%s", strcmp(outer->name, loop->name) == 0 ? "'" : "");
  }
}

static void print_buffer_name(printer *out, const lc_buffer *buffer) {
  if (out->is_natural && *buffer->name) {
    lc_text_add(&out->text, "%s", buffer->name);
  } else {
    lc_text_add(&out->text, "b%d", buffer->id);
  }
}

static void print_index(printer *out, lc_index index);

static void print_term(printer *out, const lc_term *term, bool is_first) {
  lc_text *text = &out->text;
  lc_text_add(text, "%s", term->scale < 0 ? (is_first ? "-" : " - ") : (is_first ? "" : " + "));
  if (lc_abs(term->scale) != 1) {
    lc_text_add(text, "%" PRId64 "*", lc_abs(term->scale));
  }
  if (term->loop) {
    print_loop_name(out, term->loop);
    return;
  }
  static const char *const names[] = {
      [LC_ATOM_QUOTIENT] = "div", [LC_ATOM_REMAINDER] = "mod", [LC_ATOM_UNKNOWN] = "unknown"};
  lc_text_add(text, "%s(", names[term->atom]);
  print_index(out, term->inner);
  lc_text_add(text, ", %" PRId64 ")", term->divisor);
}

// Terms are stored in the order of their making, which differs between equal programs.
static uint64_t print_order(const lc_term *term) {
  return term->loop ? (uint64_t)term->loop->depth + 1
                    : lc_index_hash(lc_index_of_term(term)) | (uint64_t)1 << 63;
}

static void print_index(printer *out, lc_index index) {
  lc_text *text = &out->text;
  uint64_t printed = 0;
  for (int done = 0; done < index.count; done++) {
    const lc_term *next = NULL;
    for (int i = 0; i < index.count; i++) {
      const uint64_t order = print_order(&index.terms[i]);
      if (order > printed && (!next || order < print_order(next))) {
        next = &index.terms[i];
      }
    }
    if (next) {
      print_term(out, next, done == 0);
      printed = print_order(next);
    }
  }
  if (index.count == 0) {
    lc_text_add(text, "%" PRId64, index.constant);
  } else if (index.constant) {
    lc_text_add(text, " %c %" PRId64, index.constant < 0 ? '-' : '+', lc_abs(index.constant));
  }
}

static void print_access(printer *out, const lc_access *access) {
  lc_text *text = &out->text;
  print_buffer_name(out, access->buffer);
  lc_text_add(text, "[");
  for (int i = 0; i < access->buffer->rank; i++) {
    lc_text_add(text, "%s", i ? ", " : "");
    print_index(out, access->indices[i]);
    if (access->tile && access->tile[i] > 1) {
      lc_text_add(text, " +: %" PRId64, access->tile[i]);
    }
  }
  lc_text_add(text, "]");
}

// Shared parts are printed at each use, which could take exponential room.
enum { kMaxDumpBytes = 1 << 24 };

static void print_expr(printer *out, const lc_expr *expr);

// How tightly the operator binds; 0 if it is not written between its operands.
static int precedence(const lc_expr *expr) {
  return expr->op == LC_OP_ADD || expr->op == LC_OP_SUB
             ? 1
             : 2 * (expr->op == LC_OP_MUL || expr->op == LC_OP_DIV);
}

static void print_infix(printer *out, const lc_expr *expr) {
  static const char signs[] = {
      [LC_OP_ADD] = '+', [LC_OP_SUB] = '-', [LC_OP_MUL] = '*', [LC_OP_DIV] = '/'};
  for (int i = 0; i < 2; i++) {
    const lc_expr *operand = expr->operands[i];
    const bool is_wrapped = precedence(operand)
                                ? precedence(operand) < precedence(expr) + i
                                : operand->op == LC_OP_INDEX && operand->index.count > 0;
    if (i) {
      lc_text_add(&out->text, " %c ", signs[expr->op]);
    }
    lc_text_add(&out->text, "%s", is_wrapped ? "(" : "");
    print_expr(out, operand);
    lc_text_add(&out->text, "%s", is_wrapped ? ")" : "");
  }
}

static void print_expr(printer *out, const lc_expr *expr) {
  lc_text *text = &out->text;
  if (text->length > kMaxDumpBytes) {
    return;
  }
  if (expr->op == LC_OP_INDEX || expr->op == LC_OP_TEST) {
    print_index(out, expr->index);
    lc_text_add(text, "%s", expr->op == LC_OP_TEST ? " < 0" : "");
  } else if (expr->op == LC_OP_CONSTANT || expr->op == LC_OP_SCALAR) {
    lc_text_add(text, "%s%g", expr->op == LC_OP_SCALAR ? "s" : "", expr->constant);
  } else if (expr->access) {
    print_access(out, expr->access);
    if (expr->access->is_store) {
      lc_text_add(text, " = ");
      print_expr(out, expr->operands[0]);
    }
  } else if (out->is_natural && precedence(expr)) {
    print_infix(out, expr);
  } else if (expr->callee && !*expr->callee && expr->count == 1) {  // A step of an approximation.
    print_expr(out, expr->operands[0]);
  } else {
    const char *name = expr->op == LC_OP_CAST ? lc_dtypes[expr->dtype].text : lc_ops[expr->op].text;
    lc_text_add(text, "%s(", expr->callee ? expr->callee : name);
    for (int i = 0; i < expr->count; i++) {
      lc_text_add(text, "%s", i ? ", " : "");
      print_expr(out, expr->operands[i]);
    }
    lc_text_add(text, ")");
  }
}

static void end_line(printer *out, const char *name) {
  const bool is_named = out->with_names && *name;
  lc_text_add(&out->text, "%s%s\n", is_named ? "  # " : "", is_named ? name : "");
}

static void print_line(printer *out, const lc_node *node) {
  lc_text *text = &out->text;
  if (node->is_loop) {
    lc_text_add(text, "for ");
    print_loop_name(out, node);
    lc_text_add(text, " in %s(%" PRId64 ")", lc_loop_kind_texts[node->loop.kind],
                node->loop.extent);
    if (node->loop.ahead) {
      lc_text_add(text, " filling %d ahead%s", node->loop.ahead,
                  node->loop.is_asynchronous ? " asynchronously" : "");
    }
  } else {
    print_expr(out, node->block.statement);
    for (const lc_guard *guard = node->block.guards; guard; guard = guard->next) {
      lc_text_add(text, "%s", guard == node->block.guards ? " if " : " and ");
      print_index(out, guard->index);
      lc_text_add(text, " < 0");
    }
  }
}

static void print_node(printer *out, const lc_node *node) {
  lc_text_add(&out->text, "%*s", 2 * node->depth, "");
  print_line(out, node);
  end_line(out, node->name);
  for (const lc_node *child = node->first_child; child; child = child->next) {
    print_node(out, child);
  }
}

static void print_shape(lc_text *text, const int64_t *shape, int rank) {
  lc_text_add(text, "[");
  for (int i = 0; i < rank; i++) {
    lc_text_add(text, "%s%" PRId64, i ? ", " : "", shape[i]);
  }
  lc_text_add(text, "]");
}

char *lc_nest_dump(const lc_nest *nest, bool with_names) {
  printer out = {.with_names = with_names};
  for (int i = 0; i < nest->buffers.count; i++) {
    const lc_buffer *buffer = nest->buffers.items[i];
    lc_text_add(&out.text, "b%d: %s %s", i, lc_scope_texts[buffer->scope],
                lc_dtypes[buffer->dtype].text);
    print_shape(&out.text, buffer->shape, buffer->rank);
    if (buffer->scope != LC_SCOPE_PARAMETER) {
      lc_text_add(&out.text, " stored as ");
      print_shape(&out.text, buffer->stored_shape, buffer->rank);
      lc_text_add(&out.text, "%s", buffer->is_swizzled ? " swizzled" : "");
    }
    end_line(&out, buffer->name);
  }
  for (const lc_node *node = nest->root.first_child; node; node = node->next) {
    print_node(&out, node);
  }
  if (out.text.failed) {
    free(out.text.data);
    return NULL;
  }
  return out.text.data;
}

static const char *into_arena(printer *out, lc_arena *arena) {
  arena->failed |= out->text.failed;
  const char *kept = lc_arena_copy_text(arena, out->text.failed ? NULL : out->text.data);
  free(out->text.data);
  return kept;
}

const char *lc_buffer_name(const lc_buffer *buffer, lc_arena *arena) {
  printer out = {.is_natural = true};
  print_buffer_name(&out, buffer);
  return into_arena(&out, arena);
}

const char *lc_node_text(const lc_node *node, lc_arena *arena) {
  printer out = {.is_natural = true};
  print_line(&out, node);
  return into_arena(&out, arena);
}
