#include "model/columns.h"

#include <string.h>

const char *const lc_name_list_keys[] = {"terms", "block_features", "loop_features",
                                         "buffer_features"};

typedef struct names_view {
  const char *const *names;
  int count;
} names_view;

static names_view own_names(lc_device_kind device_kind, lc_name_list list) {
  const lc_vocabulary *vocabulary = lc_vocabularies[device_kind];
  if (list == LC_NAMES_TERMS) {
    return (names_view){vocabulary->names[LC_NODE_BLOCK], vocabulary->terms};
  }
  const int kind = LC_NODE_BLOCK + (int)list - LC_NAMES_BLOCK;
  const int skipped = kind == LC_NODE_BLOCK ? vocabulary->terms : 0;
  return (names_view){vocabulary->names[kind] + skipped, vocabulary->columns[kind] - skipped};
}

void lc_write_names(lc_device_kind device_kind, lc_name_list list, lc_text *text) {
  const names_view own = own_names(device_kind, list);
  for (int i = 0; i < own.count; i++) {
    lc_text_add(text, "%s%s", i ? " " : "", own.names[i]);
  }
}

// Extends the map, which has room, by one list of names.
static bool match_list(names_view own, lc_json_view stored, lc_axis_map *map) {
  int64_t *positions = map->positions + map->count;
  for (int i = 0; i < own.count; i++) {
    positions[i] = -1;
  }
  map->count += own.count;
  for (const char *name = stored.begin; name < stored.end; map->stored_count++) {
    const char *space = memchr(name, ' ', stored.end - name);
    const size_t length = (space ? space : stored.end) - name;
    for (int i = 0; i < own.count; i++) {
      if (strlen(own.names[i]) == length && memcmp(own.names[i], name, length) == 0) {
        if (positions[i] >= 0) {
          return false;
        }
        positions[i] = map->stored_count;
      }
    }
    name = space ? space + 1 : stored.end;
  }
  return true;
}

bool lc_match_columns(lc_device_kind device_kind, const lc_json_view lists[LC_NAME_LIST_COUNT],
                      lc_axis_map maps[LC_TENSOR_AXIS_COUNT], lc_arena *arena) {
  static const struct {
    lc_tensor_axis axis;
    lc_name_list list;
  } parts[] = {{LC_ALONG_TERMS, LC_NAMES_TERMS},
               {LC_ALONG_BLOCK, LC_NAMES_TERMS},
               {LC_ALONG_BLOCK, LC_NAMES_BLOCK},
               {LC_ALONG_LOOP, LC_NAMES_LOOP},
               {LC_ALONG_BUFFER, LC_NAMES_BUFFER}};
  maps[LC_ALONG_UNITS] = (lc_axis_map){0};
  maps[LC_ALONG_TERMS] =
      (lc_axis_map){.positions = LC_NEW(arena, int64_t, lc_term_count(device_kind))};
  for (int kind = 0; kind < LC_NODE_KIND_COUNT; kind++) {
    maps[LC_ALONG_BLOCK + kind] =
        (lc_axis_map){.positions = LC_NEW(arena, int64_t, lc_feature_count(device_kind, kind))};
  }
  for (size_t i = 0; !arena->failed && i < sizeof parts / sizeof *parts; i++) {
    const lc_name_list list = parts[i].list;
    if (!match_list(own_names(device_kind, list), lists[list], &maps[parts[i].axis])) {
      return false;
    }
  }
  return true;
}
