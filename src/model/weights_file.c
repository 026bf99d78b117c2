// Weights as safetensors: the header's length in 8 bytes, a JSON header, then the tensors. All is
// little-endian, as is every machine that TVM runs on.
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "model/columns.h"

// Format 2 names its columns in the metadata.
enum { kFormatVersion = 2, kMaxFileBytes = 4 << 20 };
static const char *const device_names[] = {"cpu", "gpu"};

static void write_header(const lc_model *model, lc_text *header) {
  lc_text_add(header,
              "{\"__metadata__\":{\"loopcast.weights\":\"%d\",\"schema\":\"%d\","
              "\"device\":\"%s\",\"encoder\":\"%s\"",
              kFormatVersion, LC_SCHEMA_VERSION, device_names[model->device_kind],
              lc_encoder_names[model->encoder]);
  for (int list = 0; list < LC_NAME_LIST_COUNT; list++) {
    lc_text_add(header, ",\"%s\":\"", lc_name_list_keys[list]);
    lc_write_names(model->device_kind, list, header);
    lc_text_add(header, "\"");
  }
  lc_text_add(header, "%s}", model->is_calibrated ? ",\"costs\":\"calibrated\"" : "");
  size_t offset = 0;
  for (int i = 0; i < model->layout.tensor_count; i++) {
    const lc_tensor_layout *tensor = &model->layout.tensors[i];
    const size_t end = offset + lc_tensor_floats(tensor) * sizeof(float);
    lc_text_add(header, ",\"%s\":{\"dtype\":\"F32\",\"shape\":[", tensor->name);
    if (tensor->rows) {
      lc_text_add(header, "%d,", tensor->rows);
    }
    lc_text_add(header, "%d],\"data_offsets\":[%zu,%zu]}", tensor->columns, offset, end);
    offset = end;
  }
  lc_text_add(header, "}%*s", (int)(7 - header->length % 8), "");
}

static bool write_file(const lc_model *model, const lc_text *header, const char *path) {
  FILE *file = fopen(path, "wb");
  if (!file) {
    return false;
  }
  const uint64_t length = header->length;
  fwrite(&length, sizeof length, 1, file);
  fwrite(header->data, 1, header->length, file);
  for (int i = 0; i < model->layout.tensor_count; i++) {
    const float *data = model->parameters + model->layout.tensors[i].offset;
    fwrite(data, sizeof *data, lc_tensor_floats(&model->layout.tensors[i]), file);
  }
  const bool is_whole = !ferror(file);
  return fclose(file) == 0 && is_whole;
}

lc_status lc_model_save(const lc_model *model, const char *path, lc_error *error) {
  lc_text header = {0};
  lc_text partial = {0};
  write_header(model, &header);
  lc_text_add(&partial, "%s.%ld.partial", path, (long)getpid());
  lc_status status = LC_OK;
  if (header.failed || partial.failed) {
    status = LC_OUT_OF_MEMORY(error);
  } else if (!write_file(model, &header, partial.data) || rename(partial.data, path) != 0) {
    status = LC_FAIL(error, LC_IO, "cannot write %s: %s", path, strerror(errno));
    remove(partial.data);
  }
  free(header.data);
  free(partial.data);
  return status;
}

// The position of the value among `names`, or -1.
static int find_name(lc_json_view value, const char *const *names, int count) {
  for (int i = 0; i < count; i++) {
    if (lc_json_is_string(value, names[i])) {
      return i;
    }
  }
  return -1;
}

// Makes a model of the shape that the metadata names.
static lc_status read_metadata(lc_json_view metadata, const char *path, lc_model **model,
                               lc_error *error) {
  const int64_t format = lc_json_count(lc_json_member(metadata, "loopcast.weights"));
  const int64_t schema = lc_json_count(lc_json_member(metadata, "schema"));
  if (format < 0) {
    return LC_FAIL(error, LC_INVALID, "%s does not hold loopcast weights", path);
  }
  const bool is_known = format >= 1 && format <= kFormatVersion;
  if (is_known && schema != LC_SCHEMA_VERSION) {
    return LC_FAIL(error, LC_INVALID,
                   "%s was trained on feature schema %lld, and this loopcast has %d; "
                   "train it again with `loopcast train`",
                   path, (long long)schema, LC_SCHEMA_VERSION);
  }
  const int device =
      find_name(lc_json_member(metadata, "device"), device_names, LC_DEVICE_KIND_COUNT);
  const int encoder =
      find_name(lc_json_member(metadata, "encoder"), lc_encoder_names, LC_ENCODER_COUNT);
  if (!is_known || device < 0 || encoder < 0) {
    return LC_FAIL(error, LC_INVALID, "%s is from a newer loopcast; upgrade to read it", path);
  }
  *model = lc_model_create(device, encoder, 0);
  if (!*model) {
    return LC_OUT_OF_MEMORY(error);
  }
  (*model)->is_calibrated = lc_json_is_string(lc_json_member(metadata, "costs"), "calibrated");
  return LC_OK;
}

static lc_status read_names(lc_json_view metadata, lc_device_kind device_kind, const char *path,
                            lc_axis_map *maps, lc_arena *arena, lc_error *error) {
  const bool is_format1 = lc_json_count(lc_json_member(metadata, "loopcast.weights")) == 1;
  lc_json_view lists[LC_NAME_LIST_COUNT];
  for (int list = 0; list < LC_NAME_LIST_COUNT; list++) {
    const char *frozen = lc_format1_names[device_kind][list];
    lists[list] = is_format1 ? (lc_json_view){frozen, frozen + strlen(frozen)}
                             : lc_json_letters(lc_json_member(metadata, lc_name_list_keys[list]));
    if (lists[list].begin == lists[list].end) {
      return LC_FAIL(error, LC_INVALID, "%s is damaged: it does not name its %s", path,
                     lc_name_list_keys[list]);
    }
  }
  if (!lc_match_columns(device_kind, lists, maps, arena)) {
    return LC_FAIL(error, LC_INVALID, "%s is damaged: it names a column twice", path);
  }
  return arena->failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

static float float_at(const char *data, int64_t position) {
  float value = 0;  // The file's data need not be aligned.
  memcpy(&value, data + position * sizeof value, sizeof value);
  return value;
}

// Gives what is wrong with the tensor, or NULL. What the file lacks becomes zero: so a feature has
// no weight, and a term has its nominal cost and the factor 1.
static const char *read_tensor(const lc_tensor_layout *tensor, const lc_axis_map *maps,
                               lc_json_view header, const char *end, float *values) {
  const lc_json_view entry = lc_json_member(header, tensor->name);
  const lc_json_view shape = lc_json_member(entry, "shape");
  const lc_json_view offsets = lc_json_member(entry, "data_offsets");
  const int64_t first = lc_json_count(lc_json_item(offsets, 0));
  const int64_t last = lc_json_count(lc_json_item(offsets, 1));
  const lc_axis_map *row_map = &maps[tensor->row_axis];
  const lc_axis_map *column_map = &maps[tensor->column_axis];
  const int rows = tensor->rows ? tensor->rows : 1;
  const int64_t stored_columns = lc_stored_position(column_map, tensor->columns);
  const int64_t stored = lc_stored_position(row_map, rows) * stored_columns;
  if (entry.begin == entry.end) {
    return strncmp(tensor->name, "seen.", strlen("seen.")) == 0 ? NULL : "is missing";
  }
  if (!lc_json_is_string(lc_json_member(entry, "dtype"), "F32") ||
      lc_json_count(lc_json_item(shape, tensor->rows > 0)) != stored_columns || first < 0 ||
      last - first != stored * (int64_t)sizeof *values) {
    return "has the wrong type or shape";
  }
  if (last > end - header.end) {
    return "is cut short";
  }
  const char *data = header.end + first;
  for (int64_t i = 0; i < stored; i++) {
    if (!isfinite(float_at(data, i))) {
      return "holds a NaN or an infinity";
    }
  }
  for (int row = 0; row < rows; row++) {
    for (int column = 0; column < tensor->columns; column++) {
      const int64_t from[] = {lc_stored_position(row_map, row),
                              lc_stored_position(column_map, column)};
      *values++ =
          from[0] < 0 || from[1] < 0 ? 0 : float_at(data, from[0] * stored_columns + from[1]);
    }
  }
  return NULL;
}

static lc_status parse(const char *bytes, size_t size, const char *path, lc_model **loaded,
                       lc_arena *arena, lc_error *error) {
  uint64_t length = 0;
  memcpy(&length, bytes, sizeof length);
  if (size < sizeof length || length > size - sizeof length) {
    return LC_FAIL(error, LC_INVALID, "%s is cut short, or is not a safetensors file", path);
  }
  const lc_json_view header = {bytes + sizeof length, bytes + sizeof length + length};
  const lc_json_view metadata = lc_json_member(header, "__metadata__");
  LC_TRY(read_metadata(metadata, path, loaded, error));
  lc_model *model = *loaded;
  lc_axis_map maps[LC_TENSOR_AXIS_COUNT];
  LC_TRY(read_names(metadata, model->device_kind, path, maps, arena, error));
  for (int i = 0; i < model->layout.tensor_count; i++) {
    const lc_tensor_layout *tensor = &model->layout.tensors[i];
    const char *fault =
        read_tensor(tensor, maps, header, bytes + size, model->parameters + tensor->offset);
    if (fault) {
      return LC_FAIL(error, LC_INVALID, "%s is damaged: %s %s", path, tensor->name, fault);
    }
  }
  return LC_OK;
}

lc_status lc_model_load(const char *path, lc_model **model, lc_error *error) {
  FILE *file = fopen(path, "rb");
  if (!file) {
    return LC_FAIL(error, LC_IO, "cannot read %s: %s", path, strerror(errno));
  }
  char *bytes = calloc(kMaxFileBytes, 1);
  lc_model *loaded = NULL;
  lc_arena arena = {0};
  lc_status status = bytes ? LC_OK : LC_OUT_OF_MEMORY(error);
  if (status == LC_OK) {
    const size_t size = fread(bytes, 1, kMaxFileBytes, file);
    status = ferror(file) ? LC_FAIL(error, LC_IO, "cannot read %s: %s", path, strerror(errno))
                          : parse(bytes, size, path, &loaded, &arena, error);
  }
  fclose(file);
  free(bytes);
  lc_arena_release(&arena);
  if (status == LC_OK) {
    *model = loaded;
  } else {
    lc_model_destroy(loaded);
  }
  return status;
}
