// Loads, stores and atomics, in every space.
#include <inttypes.h>

#include "base/numbers.h"
#include "ptx/memory.h"

enum { kBanks = 32, kBankBytes = 4 };

static const uint64_t kOffsetBits = (1ULL << LC_PTX_WINDOW_BITS) - 1;

// Where an address leads.
typedef struct place {
  lc_ptx_space space;
  uint8_t *data;
  uint64_t offset;
  lc_ptx_version *version;
} place;

uint64_t lc_ptx_address(const lc_ptx_warp *warp, const lc_ptx_operand *operand, lc_ptx_space space,
                        uint32_t lane) {
  const uint64_t address = lc_ptx_get(warp, operand, lane) + (uint64_t)operand->offset;
  const bool is_relative = space == LC_PTX_SHARED || space == LC_PTX_LOCAL;
  return is_relative ? (uint64_t)space << LC_PTX_WINDOW_BITS | (uint32_t)address : address;
}

static bool fault(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t stamp, const char *verb,
                  const place *at, const char *why) {
  static const char *const kNames[] = {"no", "shared", "local", "constant", "no", "global"};
  lc_ptx_stop(warp, in, stamp, why == lc_ptx_unknown_origin ? LC_PTX_UNJUDGED : LC_PTX_FAULT,
              "a %s %s memory at byte %" PRId64 " %s", verb, kNames[at->space], (int64_t)at->offset,
              why);
  return false;
}

// Gives what is wrong with the address, or NULL.
static const char *locate(const lc_ptx_warp *warp, uint32_t stamp, uint64_t address, int bytes,
                          place *at) {
  const lc_ptx_block *block = warp->block;
  const uint64_t window = address >> LC_PTX_WINDOW_BITS;
  *at = (place){window < LC_PTX_GLOBAL ? window : LC_PTX_GLOBAL, NULL, address & kOffsetBits, NULL};
  uint64_t size = 0;
  if (at->space == LC_PTX_SHARED) {
    at->data = block->shared;
    size = block->shared_bytes;
  } else if (at->space == LC_PTX_LOCAL) {
    at->data = warp->local + stamp % LC_PTX_LANES * block->local_stride;
    size = block->kernel->local_bytes;
  } else if (at->space == LC_PTX_CONSTANT) {
    at->data = block->kernel->module->data;
    size = block->kernel->module->data_bytes;
  } else if (window - LC_PTX_GLOBAL < (uint64_t)block->launch->run->buffer_count) {
    at->offset = address - lc_ptx_buffer_address((int)(window - LC_PTX_GLOBAL));
    at->version = block->launch->versions[window - LC_PTX_GLOBAL];
    at->data = at->version ? at->version->data : NULL;
    size = at->version ? at->version->bytes : 0;
  }
  if (!at->data || at->offset > size || at->offset + bytes > size) {
    return "is out of bounds";
  }
  at->data += at->offset;
  return address & (bytes - 1) ? "is misaligned" : NULL;
}

static int cells_in(int bytes, int shift) {
  return ((bytes - 1) >> shift) + 1;
}

bool lc_ptx_read(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t stamp, uint64_t address,
                 int bytes, void *data) {
  lc_ptx_block *block = warp->block;
  place at;
  const char *why = locate(warp, stamp, address, bytes, &at);
  if (!why && at.space == LC_PTX_SHARED) {
    why = lc_ptx_watch_read(warp, block->cells + (at.offset >> block->shift),
                            cells_in(bytes, block->shift), stamp);
  } else if (!why && at.version && at.version->launch == block->launch) {
    why = lc_ptx_watch_global_read(warp, at.version, stamp, at.offset, bytes);
  } else if (!why && at.version && at.version->launch) {
    why = lc_ptx_settle(at.version, at.offset, bytes) ? NULL : "has no value";
  }
  if (why) {
    return fault(warp, in, stamp, "load from", &at, why);
  }
  memcpy(data, at.data, bytes);
  return true;
}

bool lc_ptx_write(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t stamp, uint64_t address,
                  int bytes, const void *data) {
  lc_ptx_block *block = warp->block;
  place at;
  const char *why = locate(warp, stamp, address, bytes, &at);
  if (!why && (at.version ? at.version->launch != block->launch : at.space == LC_PTX_CONSTANT)) {
    why = lc_ptx_unknown_origin;
  } else if (!why && at.version) {
    why = lc_ptx_watch_global_write(warp, at.version, stamp, at.offset, bytes, data);
  } else if (!why && data && at.space == LC_PTX_SHARED) {
    why =
        lc_ptx_watch_write(warp, block->cells + (at.offset >> block->shift),
                           cells_in(bytes, block->shift), stamp, memcmp(at.data, data, bytes) != 0);
  }
  if (why) {
    return fault(warp, in, stamp, "store to", &at, why);
  }
  if (data) {
    memcpy(at.data, data, bytes);
  }
  return true;
}

int lc_ptx_stored_bytes(const lc_ptx_instruction *in) {
  return in->operation == LC_PTX_STMATRIX ? LC_PTX_WIDEST_ACCESS
                                          : in->vector * lc_ptx_type_bytes(in->types[0]);
}

// The most different words that these lanes want of one bank.
static int passes_for(const uint64_t *addresses, uint32_t lanes, int bytes) {
  int words[kBanks] = {0};
  int most = 0;
  LC_PTX_EACH_ACTIVE(lane, lanes) {
    bool is_repeated = false;
    for (uint32_t other = 0; other < lane; other++) {
      is_repeated |=
          (lanes >> other & 1) && addresses[other] / kBankBytes == addresses[lane] / kBankBytes;
    }
    for (int at = 0; !is_repeated && at < bytes; at += kBankBytes) {
      most = (int)lc_max(most, ++words[(addresses[lane] + at) / kBankBytes % kBanks]);
    }
  }
  return most;
}

void lc_ptx_count_banks(const lc_ptx_warp *warp, const lc_ptx_instruction *in,
                        const lc_ptx_operand *address, uint32_t mask, int bytes) {
  lc_ptx_report *report = warp->block->bank_report;
  lc_ptx_banks *banks =
      in->operation >= LC_PTX_LDMATRIX ? &report->matrix_banks : &report->other_banks;
  uint64_t addresses[LC_PTX_LANES];
  LC_PTX_EACH_LANE(lane) {
    addresses[lane] = lc_ptx_address(warp, address, in->space, lane);
    mask &= ~((uint32_t)(addresses[lane] >> LC_PTX_WINDOW_BITS != LC_PTX_SHARED) << lane);
  }
  // Wide accesses are served half or a quarter of a warp at a time.
  const int width = LC_PTX_LANES * kBankBytes / (int)lc_max(bytes, kBankBytes);
  for (int first = 0; first < LC_PTX_LANES; first += width) {
    const uint32_t lanes = mask & (LC_PTX_ALL_LANES >> (LC_PTX_LANES - width) << first);
    banks->requests += lanes != 0;
    banks->passes += passes_for(addresses, lanes, bytes);
  }
}

// Most loads are of whole words, from shared memory that no one has written since the last barrier,
// or from a buffer that is final. These two give the lanes that they could not serve.
static inline uint32_t load_shared_words(lc_ptx_warp *warp, const lc_ptx_instruction *in,
                                         uint32_t mask, int words) {
  const lc_ptx_block *block = warp->block;
  const lc_ptx_operand *address = &in->operands[words];
  const uint32_t *bases = lc_ptx_lanes(warp, address);
  const int shift = block->shift;
  const int count = cells_in(4 * words, shift);
  const uint32_t stamp = lc_ptx_stamp(warp, 0);
  uint32_t *results[4];
  for (int i = 0; i < words; i++) {
    results[i] = lc_ptx_lanes(warp, &in->operands[i]);
  }
  LC_PTX_EACH_ACTIVE(lane, mask) {
    const uint64_t at = (uint32_t)(bases[lane] + address->offset);
    if (at + 4 * words > block->shared_bytes || at % (4 * words)) {
      return rest_;
    }
    for (lc_ptx_cell *cell = &block->cells[at >> shift], *end = cell + count; cell < end; cell++) {
      if (cell->wrote >= block->fence) {
        return rest_;
      }
      lc_ptx_note_read(warp, cell, stamp | lane);
    }
    for (int i = 0; i < words; i++) {
      memcpy(&results[i][lane], block->shared + at + 4 * i, 4);
    }
  }
  return 0;
}

static uint32_t load_final(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t mask) {
  const lc_ptx_launch *launch = warp->block->launch;
  const lc_ptx_operand *address = &in->operands[in->vector];
  const uint64_t first = lc_ptx_address(warp, address, LC_PTX_GLOBAL, __builtin_ctz(mask));
  const uint64_t buffer = (first >> LC_PTX_WINDOW_BITS) - LC_PTX_GLOBAL;
  const lc_ptx_version *version =
      buffer < (uint64_t)launch->run->buffer_count ? launch->versions[buffer] : NULL;
  const uint64_t size = lc_ptx_type_bytes(in->types[0]);
  const uint64_t bytes = size * in->vector;
  if (!version || version->launch || version->bytes < bytes || size == 8 || size == 1) {
    return mask;
  }
  const uint64_t start = lc_ptx_buffer_address((int)buffer) - (uint64_t)address->offset;
  LC_PTX_EACH_ACTIVE(lane, mask) {
    const uint64_t at = lc_ptx_get(warp, address, lane) - start;
    if (at > version->bytes - bytes || at & (bytes - 1)) {
      return rest_;
    }
    for (int i = 0; i < in->vector; i++) {
      uint32_t word = 0;
      if (size == 4) {
        memcpy(&word, version->data + at + 4 * i, 4);
      } else {
        memcpy(&word, version->data + at + 2 * i, 2);
      }
      lc_ptx_lanes(warp, &in->operands[i])[lane] = word;
    }
  }
  return 0;
}

static uint32_t load_quickly(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t mask) {
  const int size = lc_ptx_type_bytes(in->types[0]);
  if (in->operands[0].is_wide || (in->types[0].kind == LC_PTX_SIGNED && size < 4)) {
    return mask;
  }
  if (in->space == LC_PTX_SHARED && size == 4) {
    return in->vector == 1   ? load_shared_words(warp, in, mask, 1)
           : in->vector == 2 ? load_shared_words(warp, in, mask, 2)
                             : load_shared_words(warp, in, mask, 4);
  }
  return in->space == LC_PTX_GLOBAL ? load_final(warp, in, mask) : mask;
}

LC_PTX_HANDLER(lc_ptx_load) {
  const lc_ptx_operand *address = &in->operands[in->vector];
  const int size = lc_ptx_type_bytes(in->types[0]);
  if (warp->block->bank_report && lc_ptx_may_be_in(in, LC_PTX_SHARED)) {
    lc_ptx_count_banks(warp, in, address, mask, size * in->vector);
  }
  LC_PTX_EACH_ACTIVE(lane, load_quickly(warp, in, mask)) {
    uint8_t data[LC_PTX_WIDEST_ACCESS + sizeof(uint64_t)] = {0};
    if (!lc_ptx_read(warp, in, lc_ptx_stamp(warp, lane),
                     lc_ptx_address(warp, address, in->space, lane), size * in->vector, data)) {
      return;
    }
    for (int i = 0; i < in->vector; i++) {
      uint64_t value;
      memcpy(&value, data + i * size, sizeof value);
      lc_ptx_put(warp, &in->operands[i], lane, lc_ptx_as(in->types[0], value));
    }
  }
}

static void store(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t mask, bool has_values) {
  const int size = lc_ptx_type_bytes(in->types[0]);
  LC_PTX_EACH_ACTIVE(lane, mask) {
    uint8_t data[LC_PTX_WIDEST_ACCESS + sizeof(uint64_t)];
    for (int i = 0; has_values && i < in->vector; i++) {
      const uint64_t value = lc_ptx_get(warp, &in->operands[1 + i], lane);
      memcpy(data + i * size, &value, sizeof value);
    }
    if (!lc_ptx_write(warp, in, lc_ptx_stamp(warp, lane),
                      lc_ptx_address(warp, in->operands, in->space, lane), size * in->vector,
                      has_values ? data : NULL)) {
      return;
    }
  }
}

LC_PTX_HANDLER(lc_ptx_store) {
  if (warp->block->bank_report && lc_ptx_may_be_in(in, LC_PTX_SHARED)) {
    lc_ptx_count_banks(warp, in, in->operands, mask, lc_ptx_stored_bytes(in));
  }
  store(warp, in, mask, true);
}

LC_PTX_HANDLER(lc_ptx_claim) {
  if (in->operation == LC_PTX_ST) {
    store(warp, in, mask, false);
  } else if (in->operation == LC_PTX_WMMA_STORE && mask == LC_PTX_ALL_LANES) {
    lc_ptx_store_fragment(warp, in, false);
  }
}

static uint64_t combine_floats(lc_ptx_type type, uint64_t old, uint64_t given) {
  uint64_t sums = 0;
  for (int at = 0; at < type.bits * type.count; at += type.bits) {
    const double sum =
        lc_ptx_decode_float(type, old >> at) + lc_ptx_decode_float(type, given >> at);
    sums |= lc_ptx_encode_float(type, sum) << at;
  }
  return sums;
}

static uint64_t combine(const lc_ptx_instruction *in, uint64_t old, uint64_t given,
                        uint64_t other) {
  const bool is_less =
      in->types[0].kind == LC_PTX_SIGNED ? (int64_t)old < (int64_t)given : old < given;
  if (LC_PTX_HAS(in, add)) {
    return in->types[0].kind & LC_PTX_REAL ? combine_floats(in->types[0], old, given) : old + given;
  }
  return LC_PTX_HAS(in, and)   ? old & given
         : LC_PTX_HAS(in, or)  ? old | given
         : LC_PTX_HAS(in, xor) ? old ^ given
         : LC_PTX_HAS(in, min) ? (is_less ? old : given)
         : LC_PTX_HAS(in, max) ? (is_less ? given : old)
         : LC_PTX_HAS(in, inc) ? (is_less ? old + 1 : 0)
         : LC_PTX_HAS(in, dec) ? (old == 0 || old > given ? given : old - 1)
         : LC_PTX_HAS(in, cas) ? (old == given ? other : old)
                               : given;
}

LC_PTX_HANDLER(lc_ptx_atomic) {
  const lc_ptx_operand *address = &in->operands[in->writes];
  const lc_ptx_type type = in->types[0];
  LC_PTX_EACH_ACTIVE(lane, mask) {
    const uint32_t stamp = lc_ptx_stamp(warp, lane) | LC_PTX_ATOMIC;
    const uint64_t at = lc_ptx_address(warp, address, in->space, lane);
    uint64_t old = 0;
    if (!lc_ptx_read(warp, in, stamp, at, lc_ptx_type_bytes(type), &old)) {
      return;
    }
    const uint64_t result =
        combine(in, lc_ptx_as(type, old), lc_ptx_as(type, lc_ptx_get(warp, address + 1, lane)),
                lc_ptx_get(warp, address + 2, lane));
    if (!lc_ptx_write(warp, in, stamp, at, lc_ptx_type_bytes(type), &result)) {
      return;
    }
    if (in->writes) {
      lc_ptx_put(warp, in->operands, lane, old);
    }
  }
}
