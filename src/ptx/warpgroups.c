// wgmma, as the PTX specification describes it. No GPU has confirmed this reading.
//
// Four warps multiply 64 rows, and each is carried out on its own 16. A product is computed as it
// is issued, but stays in flight until its warp waits for it. Until then no one may write its
// factors in shared memory, or use its sums.
#include "ptx/fragments.h"

enum {
  kGroupWarps = 4,
  kWarpRows = 16,
  kMostColumns = 256,
  kDepthBytes = 32,
  kChunkBytes = 16,
  kChunkWords = kChunkBytes / 4,
  kCoreRows = 8,  // Chunks of as many rows make up a core matrix.
  kMostChunks = kMostColumns * kDepthBytes / kChunkBytes,
};

// The operands after the sums and the first factor.
enum { kSecond, kAdds, kFirstSign, kSecondSign, kTransposes };

// What a descriptor says of a factor, with the rows of M or N that one warp needs of it.
typedef struct layout {
  uint32_t start;
  uint32_t leading;
  uint32_t stride;
  uint32_t width;  // Of the swizzled rows, in chunks; 1 for no swizzle.
  bool is_transposed;
  int first_row;
  int rows;
} layout;

static bool holds_first(const lc_ptx_instruction *in) {
  return in->groups[1] > 1;
}

static const lc_ptx_operand *option(const lc_ptx_instruction *in, int which) {
  return &in->operands[in->groups[0] + in->groups[1] + which];
}

bool lc_ptx_is_known_warpgroup_product(const lc_ptx_instruction *in) {
  const lc_ptx_type factor = in->types[1];
  const int columns = in->shape[1];
  const int options = factor.bits == 8    ? kFirstSign
                      : factor.bits == 32 ? kTransposes
                                          : kTransposes + 2 - holds_first(in);
  return lc_ptx_is_known_product(in->types[0], factor) &&
         lc_ptx_is_known_product(in->types[0], in->types[2]) && factor.bits == in->types[2].bits &&
         in->shape[0] == kGroupWarps * kWarpRows && columns <= kMostColumns && columns % 8 == 0 &&
         in->shape[2] * factor.bits == 8 * kDepthBytes && in->group_count == 2 + options &&
         in->groups[0] * 32 * LC_PTX_LANES == kWarpRows * columns * in->types[0].bits &&
         (!holds_first(in) || in->groups[1] == 4);
}

static layout layout_of(const lc_ptx_warp *warp, const lc_ptx_product *product, lc_ptx_role role) {
  static const uint32_t kWidths[] = {1, 8, 4, 2};
  const lc_ptx_instruction *in = product->in;
  const uint64_t descriptor = product->descriptors[role];
  const uint32_t field = 0x3fff;
  const lc_ptx_operand *transposes =
      option(in, kTransposes + (role == LC_PTX_B && !holds_first(in)));
  const int own_rows = (int)(warp->first_thread / LC_PTX_LANES % kGroupWarps * kWarpRows);
  return (layout){
      .start = (descriptor & field) * kChunkBytes,
      .leading = (descriptor >> 16 & field) * kChunkBytes,
      .stride = (descriptor >> 32 & field) * kChunkBytes,
      .width = kWidths[descriptor >> 62],
      .is_transposed = in->types[1].bits == 16 && lc_ptx_get(warp, transposes, 0),
      .first_row = role == LC_PTX_A ? own_rows : 0,
      .rows = role == LC_PTX_A ? kWarpRows : in->shape[1],
  };
}

// Chunks are numbered along the rows first. A chunk runs along the depth, or if the factor is
// transposed along the rows.
static uint32_t address_of(const layout *factor, int chunk) {
  const uint32_t width = factor->width;
  const uint32_t row_bytes = width * kChunkBytes;
  uint32_t offset = 0;
  if (factor->is_transposed) {
    const uint32_t along = factor->first_row / kCoreRows + chunk % (factor->rows / kCoreRows);
    const uint32_t depth = chunk / (factor->rows / kCoreRows);
    offset = along % width * kChunkBytes + depth % kCoreRows * row_bytes +
             along / width * (width > 1 ? factor->leading : factor->stride) +
             depth / kCoreRows * (width > 1 ? factor->stride : factor->leading);
  } else {
    const uint32_t row = factor->first_row + chunk % factor->rows;
    offset = row % kCoreRows * row_bytes + row / kCoreRows * factor->stride +
             chunk / factor->rows * (width > 1 ? kChunkBytes : factor->leading);
  }
  // The swizzle is one of addresses, so a tile that is not aligned to its pattern is read wrongly.
  const uint32_t address = factor->start + offset;
  return address ^ (address >> 7 & (width - 1)) * kChunkBytes;
}

// What keeps the tensor cores from reading a cell, or NULL.
static const char *hazard(const lc_ptx_warp *warp, const lc_ptx_product *product, uint32_t wrote) {
  if (wrote == LC_PTX_NO_VARIABLE) {
    return "is outside every variable";
  }
  if (wrote >= product->fence) {
    return "races with a write: it is not waited for, or no barrier is between them";
  }
  const lc_ptx_warp *writer = &warp->block->warps[(wrote & LC_PTX_THREAD_BITS) / LC_PTX_LANES];
  return !wrote || wrote < writer->proxy.published || wrote < warp->proxy.seen
             ? NULL
             : "has no fence.proxy.async between it and the write";
}

// Notes that the factor is being read now. If `words` is not NULL, it gets the chunks.
static bool read_chunks(lc_ptx_warp *warp, const lc_ptx_product *product, const layout *factor,
                        uint32_t *words) {
  lc_ptx_block *block = warp->block;
  for (int chunk = 0; chunk < factor->rows * kDepthBytes / kChunkBytes; chunk++) {
    const uint32_t address = address_of(factor, chunk);
    const char *why = address + kChunkBytes > block->shared_bytes ? "is out of bounds" : NULL;
    for (uint32_t at = address; !why && at < address + kChunkBytes; at += 1U << block->shift) {
      lc_ptx_cell *cell = &block->cells[at >> block->shift];
      why = hazard(warp, product, cell->wrote);
      cell->read = lc_ptx_stamp(warp, 0) | LC_PTX_MANY_WARPS;
    }
    if (why) {
      lc_ptx_stop(warp, product->in, 0, LC_PTX_FAULT,
                  "a wgmma's read of shared memory at byte %u %s", address, why);
      return false;
    }
    if (words) {
      memcpy(&words[chunk * kChunkWords], block->shared + address, kChunkBytes);
    }
  }
  return true;
}

// Both factors go to row-major tiles, as lc_ptx_add_products takes them.
static bool load_factor(lc_ptx_warp *warp, const lc_ptx_product *product, lc_ptx_role role,
                        float *values) {
  const lc_ptx_instruction *in = product->in;
  const lc_ptx_type type = in->types[1 + role];
  const layout factor = layout_of(warp, product, role);
  uint32_t words[kMostChunks * kChunkWords];
  if (!read_chunks(warp, product, &factor, words)) {
    return false;
  }
  const int packed = 32 / type.bits;
  const int row_step = role == LC_PTX_A ? in->shape[2] : 1;
  const int depth_step = role == LC_PTX_A ? 1 : factor.rows;
  const int along = factor.is_transposed ? row_step : depth_step;
  const int run = factor.is_transposed ? factor.rows / kCoreRows : factor.rows;
  for (int first = 0; first < factor.rows * kDepthBytes / 4; first += LC_PTX_LANES) {
    for (int element = 0; element < packed; element++) {
      float wide[LC_PTX_LANES];
      lc_ptx_widen(type, words + first, element * type.bits, wide);
      for (int i = 0; i < LC_PTX_LANES; i += kChunkWords) {
        const int chunk = (first + i) / kChunkWords;
        const int row = chunk % run * (factor.is_transposed ? kCoreRows : 1);
        const int k = chunk / run * (factor.is_transposed ? 1 : kChunkWords * packed);
        for (int word = 0; word < kChunkWords; word++) {
          values[row * row_step + k * depth_step + (word * packed + element) * along] =
              wide[i + word];
        }
      }
    }
  }
  return true;
}

// Its sums lie as those of a row of mma's, each of 8 columns.
static void multiply(lc_ptx_warp *warp, const lc_ptx_product *product) {
  const lc_ptx_instruction *in = product->in;
  const int16_t shape[] = {kWarpRows, 8, in->shape[2]};
  lc_ptx_tile first;
  float second[kMostColumns * kDepthBytes];
  if (holds_first(in)) {
    const lc_ptx_fragment held = {&in->operands[in->writes],
                                  in->groups[1],
                                  in->types[1],
                                  kWarpRows,
                                  shape[2],
                                  LC_PTX_A,
                                  false};
    lc_ptx_collect(warp, &held, &first);
  }
  if (!(holds_first(in) || load_factor(warp, product, LC_PTX_A, first.floats)) ||
      !load_factor(warp, product, LC_PTX_B, second)) {
    return;
  }
  const bool negates =
      in->types[1].bits > 8 && (uint32_t)lc_ptx_get(warp, option(in, kFirstSign), 0) !=
                                   (uint32_t)lc_ptx_get(warp, option(in, kSecondSign), 0);
  for (int i = 0; negates && i < kWarpRows * shape[2]; i++) {
    first.floats[i] = -first.floats[i];
  }
  const bool adds = lc_ptx_holds(warp, option(in, kAdds)) & 1;
  lc_ptx_fragment part = {in->operands, in->types[0].bits / 8, in->types[0], kWarpRows,
                          shape[1],     LC_PTX_SUMS,           false};
  for (int left = 0; left < in->shape[1]; left += shape[1], part.registers += part.count) {
    lc_ptx_tile sums;
    if (adds) {
      lc_ptx_collect(warp, &part, &sums);
    } else {
      memset(sums.integers, 0, sizeof *sums.integers * kWarpRows * shape[1]);
    }
    lc_ptx_add_products(in, shape, first.floats, second + left, in->shape[1], &sums);
    lc_ptx_distribute(warp, &part, &sums);
  }
}

static void issue(lc_ptx_warp *warp, const lc_ptx_instruction *in) {
  enum { kBaseOffsetBit = 49 };
  lc_ptx_products *products = &warp->products;
  const lc_ptx_product product = {
      .in = in,
      .descriptors = {holds_first(in) ? 0 : lc_ptx_get(warp, &in->operands[in->writes], 0),
                      lc_ptx_get(warp, option(in, kSecond), 0)},
      .fence = warp->block->fence,
      .group = products->committed,
  };
  const int last_warp = (int)(warp->first_thread / LC_PTX_LANES) | (kGroupWarps - 1);
  if (last_warp >= warp->block->warp_count) {
    lc_ptx_stop(warp, in, 0, LC_PTX_FAULT, "only part of a warpgroup runs a wgmma");
  } else if (!products->is_fenced) {
    lc_ptx_stop(warp, in, 0, LC_PTX_FAULT, "no wgmma.fence comes before a wgmma");
  } else if ((product.descriptors[0] | product.descriptors[1]) >> kBaseOffsetBit & 7) {
    lc_ptx_stop(warp, in, 0, LC_PTX_UNJUDGED, "a wgmma's descriptor has a base offset");
  } else if (products->count == LC_PTX_MOST_PRODUCTS) {
    lc_ptx_stop(warp, in, 0, LC_PTX_UNJUDGED, "too many wgmma products are in flight");
  } else {
    products->in_flight[products->count++] = product;
    multiply(warp, &product);
  }
}

// A product may read its factors until now.
static void land(lc_ptx_warp *warp, int64_t pending) {
  lc_ptx_products *products = &warp->products;
  int kept = 0;
  for (int i = 0; i < products->count; i++) {
    const lc_ptx_product product = products->in_flight[i];
    if (product.group >= products->committed - pending) {
      products->in_flight[kept++] = product;
      continue;
    }
    for (lc_ptx_role role = holds_first(product.in); role <= LC_PTX_B; role++) {
      const layout factor = layout_of(warp, &product, role);
      read_chunks(warp, &product, &factor, NULL);
    }
  }
  products->count = kept;
}

LC_PTX_HANDLER(lc_ptx_warpgroup) {
  (void)mask;
  if (in->operation == LC_PTX_WGMMA) {
    issue(warp, in);
  } else if (in->operation == LC_PTX_WGMMA_FENCE) {
    warp->products.is_fenced = true;
  } else if (in->operation == LC_PTX_WGMMA_COMMIT) {
    warp->products.committed++;
  } else {
    land(warp, lc_ptx_lanes(warp, in->operands)[0]);
  }
}

static LC_PTX_HANDLER(use_sums) {
  for (int i = 0; i < warp->products.count; i++) {
    if (warp->products.in_flight[i].in->products & in->products) {
      lc_ptx_stop(warp, in, __builtin_ctz(mask), LC_PTX_FAULT,
                  "it uses the sums of a wgmma before the wait for it");
    }
  }
  lc_ptx_general_handler(in)(warp, in, mask);
}

// A compiler copies sums that are in flight from register to register, and ptxas takes those moves
// out again. So only other instructions count as uses.
void lc_ptx_guard_sums(lc_ptx_kernel *kernel, uint64_t *products) {
  int count = 0;
  for (lc_ptx_instruction *in = kernel->code; in->operation != LC_PTX_EXIT; in++) {
    in->products = in->operation == LC_PTX_WGMMA ? 1ULL << count++ % 64 : 0;
  }
  for (bool changed = count > 0; changed;) {
    changed = false;
    for (lc_ptx_instruction *in = kernel->code; in->operation != LC_PTX_EXIT; in++) {
      uint64_t sources = in->products;
      for (int i = in->writes; in->operation != LC_PTX_WGMMA && i < in->operand_count; i++) {
        sources |= in->operands[i].is_constant ? 0 : products[in->operands[i].slot];
      }
      const bool carries = in->operation == LC_PTX_MOV || in->operation == LC_PTX_WGMMA;
      for (int i = 0; carries && i < in->writes; i++) {
        changed |= (sources & ~products[in->operands[i].slot]) != 0;
        products[in->operands[i].slot] |= sources;
      }
      in->products = sources;
      in->run = sources && !carries ? use_sums : in->run;
    }
  }
}
