// Matches the columns of a weight file to this library's by name, so that terms and features can
// be added, removed and reordered while older files go on opening.
#ifndef LOOPCAST_MODEL_COLUMNS_H
#define LOOPCAST_MODEL_COLUMNS_H

#include "base/arena.h"
#include "base/json.h"
#include "base/text.h"
#include "model/parameters.h"

// The lists of names in a file's metadata. Each is a string of names with spaces between them. A
// block's row has a column for each term, and then those of LC_NAMES_BLOCK.
typedef enum lc_name_list {
  LC_NAMES_TERMS,
  LC_NAMES_BLOCK,
  LC_NAMES_LOOP,
  LC_NAMES_BUFFER,
  LC_NAME_LIST_COUNT
} lc_name_list;

extern const char *const lc_name_list_keys[LC_NAME_LIST_COUNT];
extern const char *const lc_format1_names[LC_DEVICE_KIND_COUNT][LC_NAME_LIST_COUNT];

// Adds this library's list, without quotes.
void lc_write_names(lc_device_kind device_kind, lc_name_list list, lc_text *text);

// Where a file has each entry of one axis of a tensor.
typedef struct lc_axis_map {
  int64_t count;         // Of the named entries: ours,
  int64_t stored_count;  // and the file's.
  int64_t *positions;    // Of each of ours in the file, or -1.
} lc_axis_map;

// Fills in a map for each lc_tensor_axis from the file's lists, which have no quotes. False if a
// list has one of our names twice. A failed allocation shows in the arena.
bool lc_match_columns(lc_device_kind device_kind, const lc_json_view lists[LC_NAME_LIST_COUNT],
                      lc_axis_map maps[LC_TENSOR_AXIS_COUNT], lc_arena *arena);

// Our `entry`'s position in the file, or -1. Unnamed entries follow the named ones in both, so for
// the length of our axis it gives the length of the file's.
static inline int64_t lc_stored_position(const lc_axis_map *map, int64_t entry) {
  return entry < map->count ? map->positions[entry] : entry - map->count + map->stored_count;
}

#endif
