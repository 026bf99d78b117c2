#include "features/vocabulary.h"

#define LC_TERM_CYCLES(name, text, cycles) cycles,
#define LC_TERM_TEXT(name, text, cycles) text,
#define LC_COLUMN_TEXT(name) #name,

const double lc_nominal_cycles[] = {LC_TERMS(LC_TERM_CYCLES)};

static const char *const block_names[] = {LC_TERMS(LC_TERM_TEXT) LC_BLOCK_FEATURES(LC_COLUMN_TEXT)};
static const char *const loop_names[] = {LC_LOOP_FEATURES(LC_COLUMN_TEXT)};
static const char *const buffer_names[] = {LC_BUFFER_FEATURES(LC_COLUMN_TEXT)};

int lc_feature_count(lc_node_kind kind) {
  static const int counts[] = {LC_BLOCK_COLUMNS, LC_LOOP_COLUMNS, LC_BUFFER_COLUMNS};
  return counts[kind];
}

const char *lc_feature_name(lc_node_kind kind, int column) {
  static const char *const *const names[] = {block_names, loop_names, buffer_names};
  return column >= 0 && column < lc_feature_count(kind) ? names[kind][column] : "";
}
