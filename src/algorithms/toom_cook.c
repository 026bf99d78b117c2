#include "algorithms/toom_cook.h"

#include <math.h>

enum { kMostPoints = 6 };  // With the one at infinity.

// For each number of products, the finite points. Those of six err a third as much as the usual
// 1 and 2 do.
#define LC_ROOT_2 1.4142135623730951
static const double kPoints[kMostPoints + 1][kMostPoints - 1] = {
    [2] = {0},
    [3] = {0, 1},
    [4] = {0, 1, -1},
    [5] = {0, 1, -1, 2},
    [6] = {0, LC_ROOT_2 / 2, -LC_ROOT_2 / 2, LC_ROOT_2, -LC_ROOT_2}};

// What is left of terms that cancel.
static const double kRounding = 1e-12;

// The product of (x - point) over all points but one, from the constant term up.
static void expand_roots(const double *points, int count, int skipped, double *terms) {
  terms[0] = 1;
  for (int i = 0, degree = 0; i < count; i++) {
    if (i != skipped) {
      terms[++degree] = 0;
      for (int power = degree; power >= 0; power--) {
        terms[power] = (power ? terms[power - 1] : 0) - points[i] * terms[power];
      }
    }
  }
}

// Adds the products of one phase, whose taps and pixels lie `stride` apart.
static void add_phase(lc_filtering *filtering, int phase, int stride, int taps, int step) {
  const int count = step + taps - 1;
  const double *points = kPoints[count];
  for (int i = 0; i < count; i++) {
    const int product = filtering->image.rows++;
    double *image = &filtering->image.at[product][phase];
    double *weights = &filtering->weights.at[product][phase];
    if (taps == 1 || step == 1) {  // Nothing is to be saved.
      image[(size_t)i * stride] = weights[taps == 1 ? 0 : i * stride] = 1;
      filtering->results.at[taps == 1 ? i : 0][product] = 1;
      continue;
    }
    const bool is_finite = i < count - 1;
    double terms[kMostPoints] = {0};
    expand_roots(points, count - 1, i, terms);
    double at_own_point = 0;
    for (int power = 0; power < count; power++) {
      image[(size_t)power * stride] = fabs(terms[power]) < kRounding ? 0 : terms[power];
      at_own_point += is_finite ? terms[power] * pow(points[i], power) : 0;
    }
    for (int tap = 0; tap < taps; tap++) {
      weights[(size_t)tap * stride] =
          is_finite ? pow(points[i], tap) / at_own_point : tap == taps - 1;
    }
    for (int result = 0; result < step; result++) {
      filtering->results.at[result][product] =
          is_finite ? pow(points[i], result) : result == step - 1;
    }
  }
}

bool lc_make_filtering(const lc_slide *slide, int step, lc_filtering *filtering) {
  const int stride = slide->stride;
  if (slide->dilation < 1 || stride < 1 || slide->taps < stride ||
      (slide->dilation > 1 && stride > 1)) {
    return false;
  }
  const int products = (step - 1) * stride + slide->taps;
  if (products > LC_MOST_PRODUCTS || step + lc_pieces_in(slide->taps, stride) - 1 > kMostPoints) {
    return false;
  }
  *filtering = (lc_filtering){{.columns = products},
                              {.rows = products, .columns = slide->taps},
                              {.rows = step, .columns = products}};
  for (int phase = 0; phase < stride; phase++) {
    add_phase(filtering, phase, stride, lc_pieces_in(slide->taps - phase, stride), step);
  }
  return true;
}

// Opposite points give two rows, or two columns, that differ only in signs. A sum and a difference
// then serve both.
static bool are_opposite(const lc_transform *transform, int first, bool of_rows) {
  if (first + 1 >= (of_rows ? transform->rows : transform->columns)) {
    return false;
  }
  int alike = 0;
  int unlike = 0;
  for (int i = 0; i < (of_rows ? transform->columns : transform->rows); i++) {
    const double a = of_rows ? transform->at[first][i] : transform->at[i][first];
    const double b = of_rows ? transform->at[first + 1][i] : transform->at[i][first + 1];
    if (fabs(fabs(a) - fabs(b)) > kRounding) {
      return false;
    }
    alike += a * b > 0;
    unlike += a * b < 0;
  }
  return alike && unlike && alike + unlike > 2;
}

// With no writer, this only counts.
typedef struct emitter {
  lc_writer *writer;
  const char *dtype;
  int operations;
  bool is_folded[LC_MOST_PRODUCTS];
} emitter;

static void write_template(const emitter *out, const char *pattern, int index, const char *value) {
  lc_phrase line = {{0}};
  for (; out->writer && *pattern; pattern++) {
    line = *pattern == '#'   ? lc_phrase_of("%s%d", line.text, index)
           : *pattern == '@' ? lc_phrase_of("%s%s", line.text, value)
                             : lc_phrase_of("%s%c", line.text, *pattern);
  }
  if (out->writer) {
    lc_line(out->writer, "%s", line.text);
  }
}

// The sum of x0, x1 and so on by these factors. A plain term goes first, so that each other one
// takes a single multiply-add.
static lc_phrase combine(emitter *out, const double *factors, int count) {
  lc_phrase sum = {{0}};
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < count; i++) {
      const bool is_one = fabs(factors[i] - 1) < kRounding;
      if (factors[i] == 0 || is_one == pass) {
        continue;
      }
      out->operations += *sum.text || !is_one;
      const char *plus = *sum.text ? " + " : "";
      const char *name = out->is_folded[i] ? "folded" : "x";
      sum = !out->writer ? (lc_phrase){"x"}
            : is_one ? lc_phrase_of("%s%s%s%d", sum.text, plus, name, i)
                     : lc_phrase_of("%s%s%s%d * T.%s(%.17g)", sum.text, plus, name, i, out->dtype,
                                    factors[i]);
    }
  }
  return sum;
}

// Replaces each pair of opposite columns by those of their inputs' sum and difference.
static void fold_columns(emitter *out, lc_transform *transform) {
  for (int j = 0; j < transform->columns; j++) {
    if (!are_opposite(transform, j, false)) {
      continue;
    }
    write_template(out, "folded#: T.let = x# + @", j, lc_phrase_of("x%d", j + 1).text);
    write_template(out, "folded#: T.let = @ - x#", j + 1, lc_phrase_of("x%d", j).text);
    out->is_folded[j] = out->is_folded[j + 1] = true;
    for (int i = 0; i < transform->rows; i++) {
      double *pair = &transform->at[i][j];
      const bool is_sum = pair[0] * pair[1] > 0;
      pair[1] = is_sum ? 0 : pair[0];
      pair[0] = is_sum ? pair[0] : 0;
    }
    out->operations += 2;
    j++;
  }
}

static void emit(emitter *out, lc_transform transform, const char *store) {
  fold_columns(out, &transform);
  for (int i = 0; i < transform.rows; i++) {
    if (!are_opposite(&transform, i, true)) {
      write_template(out, store, i, combine(out, transform.at[i], transform.columns).text);
      continue;
    }
    double parts[2][LC_MOST_PRODUCTS] = {{0}};
    for (int j = 0; j < transform.columns; j++) {
      parts[transform.at[i][j] * transform.at[i + 1][j] < 0][j] = transform.at[i][j];
    }
    write_template(out, "even#: T.let = @", i, combine(out, parts[0], transform.columns).text);
    write_template(out, "odd#: T.let = @", i, combine(out, parts[1], transform.columns).text);
    write_template(out, store, i, lc_phrase_of("even%d + odd%d", i, i).text);
    write_template(out, store, i + 1, lc_phrase_of("even%d - odd%d", i, i).text);
    i++;
    out->operations += 2;
  }
}

int lc_transform_operations(const lc_transform *transform) {
  emitter out = {0};
  emit(&out, *transform, "");
  return out.operations;
}

void lc_write_transform(lc_writer *writer, const lc_transform *transform, const char *dtype,
                        const char *load, const char *store) {
  emitter out = {.writer = writer, .dtype = dtype};
  for (int j = 0; j < transform->columns; j++) {
    write_template(&out, lc_phrase_of("x#: T.let = %s", load).text, j, "");
  }
  emit(&out, *transform, store);
}
