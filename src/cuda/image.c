#include "cuda/image.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const uint32_t kMagic = 0xba55ed50;
enum { kPtx = 1, kElf = 2, kEntryVersion = 0x101, kElfAbiByte = 8, kFirstWithMoreFields = 100 };
// For a 64-bit Linux host; and for code that only this very architecture runs, such as sm_90a's.
enum { kUsualFlags = 0x11, kSpecificFlag = 1 << 20 };

typedef struct header {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t bytes;
} header;

typedef struct entry {
  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t bytes;
  uint32_t compressed_bytes;
  uint32_t options_offset;
  uint16_t minor;
  uint16_t major;
  uint32_t arch;
  uint64_t name;
  uint64_t flags;
  uint64_t unused[2];
} entry;

// PTX has a list of options for its compiler, which is empty.
static const uint32_t kNoOptions[4] = {sizeof(entry) + 8};

static void add_entry(lc_text *image, entry head, const lc_text *payload) {
  static const char kZeros[8] = {0};
  const bool is_text = head.kind == kPtx;
  head.version = kEntryVersion;
  head.header_bytes = sizeof head + (is_text ? sizeof kNoOptions : 0);
  head.options_offset = is_text ? sizeof head : 0;
  head.bytes = (payload->length + is_text + 7) / 8 * 8;
  lc_text_add_bytes(image, &head, sizeof head);
  lc_text_add_bytes(image, kNoOptions, head.header_bytes - sizeof head);
  lc_text_add_bytes(image, payload->data, payload->length);
  lc_text_add_bytes(image, kZeros, head.bytes - payload->length);
}

void lc_cuda_write_image(const lc_cuda_code *code, const char *arch, lc_text *image) {
  char *rest = NULL;
  const uint32_t number = (uint32_t)strtol(arch + strcspn(arch, "0123456789"), &rest, 10);
  const char *version = strstr(code->ptx.data, "\n.version ");
  if (number >= kFirstWithMoreFields || !version || code->cubin.length <= kElfAbiByte) {
    lc_text_add_bytes(image, code->ptx.data, code->ptx.length + 1);
    return;
  }
  entry head = {kElf, .minor = (uint8_t)code->cubin.data[kElfAbiByte], .major = 1, .arch = number,
                .flags = kUsualFlags | (*rest == 'a' ? kSpecificFlag : 0)};
  lc_text entries = {0};
  add_entry(&entries, head, &code->cubin);
  head.kind = kPtx;
  head.major = (uint16_t)strtol(version + strlen("\n.version "), &rest, 10);
  head.minor = (uint16_t)strtol(rest + (*rest == '.'), NULL, 10);
  add_entry(&entries, head, &code->ptx);
  const header whole = {kMagic, 1, sizeof whole, entries.length};
  lc_text_add_bytes(image, &whole, sizeof whole);
  lc_text_add_bytes(image, entries.data, entries.length);
  image->failed |= entries.failed;
  free(entries.data);
}

const char *lc_cuda_find_ptx(const char *image, size_t bytes, size_t *length) {
  if (bytes >= 2 && memcmp(image, "//", 2) == 0) {
    *length = strnlen(image, bytes);
    return image;
  }
  if (bytes < sizeof(header) || memcmp(image, &kMagic, sizeof kMagic) != 0) {
    return NULL;
  }
  entry head;
  for (size_t at = sizeof(header); bytes - at >= sizeof head;
       at += head.header_bytes + head.bytes) {
    memcpy(&head, image + at, sizeof head);
    if (head.header_bytes < sizeof head || head.header_bytes > bytes - at ||
        head.bytes > bytes - at - head.header_bytes) {
      return NULL;
    }
    if (head.kind == kPtx && !head.compressed_bytes) {
      *length = strnlen(image + at + head.header_bytes, head.bytes);
      return image + at + head.header_bytes;
    }
  }
  return NULL;
}

size_t lc_cuda_image_bytes(const char *image) {
  uint64_t bytes = 0;
  if (*image == '/') {  // PTX starts with a comment.
    return strlen(image);
  }
  memcpy(&bytes, image + sizeof bytes, sizeof bytes);
  return 2 * sizeof bytes + bytes;
}

static const char *find_between(const char *at, const char *end, const char *text) {
  for (const size_t length = strlen(text); at && (size_t)(end - at) >= length; at++) {
    if (!memcmp(at, text, length)) {
      return at + length;
    }
  }
  return NULL;
}

int lc_cuda_parameters(const char *ptx, size_t length, const char *kernel, int *bytes, int most) {
  char start[512];
  snprintf(start, sizeof start, ".entry %s(", kernel);
  const char *at = find_between(ptx, ptx + length, start);
  const char *end = find_between(at, ptx + length, ")");
  int count = 0;
  for (at = end ? find_between(at, end, ".param .") : NULL; at && count < most;
       at = find_between(at, end, ".param .")) {
    bytes[count++] = (int)strtol(at + 1, NULL, 10) / 8;
  }
  return end && !at ? count : -1;
}
