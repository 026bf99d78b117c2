// Instructions by which the lanes of a warp exchange values.
#include "ptx/machine.h"

// Whether the lane has a source within its segment, which `*from` then gets.
static bool shuffle_source(const lc_ptx_instruction *in, int lane, uint32_t by, uint32_t bounds,
                           int *from) {
  const int distance = (int)(by % LC_PTX_LANES);
  const int segment = (int)(bounds >> 8) % LC_PTX_LANES;
  const int limit = (lane & segment) | ((int)(bounds % LC_PTX_LANES) & ~segment);
  *from = LC_PTX_HAS(in, up)     ? lane - distance
          : LC_PTX_HAS(in, down) ? lane + distance
          : LC_PTX_HAS(in, bfly) ? lane ^ distance
                                 : (lane & segment) | (distance & ~segment);
  return LC_PTX_HAS(in, up) ? *from >= limit : *from <= limit;
}

static LC_PTX_HANDLER(shuffle) {
  const lc_ptx_operand *sources = &in->operands[in->writes];
  lc_ptx_slot given;
  lc_ptx_poison(&given, sizeof given);  // What a lane that takes no part gives is undefined.
  LC_PTX_EACH_ACTIVE(lane, mask) {
    given.lanes[lane] = lc_ptx_lanes(warp, &sources[0])[lane];
  }
  LC_PTX_EACH_ACTIVE(lane, mask) {
    int from = 0;
    const bool has_source = shuffle_source(in, (int)lane, lc_ptx_lanes(warp, &sources[1])[lane],
                                           lc_ptx_lanes(warp, &sources[2])[lane], &from);
    lc_ptx_put(warp, in->operands, lane, given.lanes[has_source ? from : (int)lane]);
    if (in->writes == 2) {
      lc_ptx_put(warp, &in->operands[1], lane, has_source);
    }
  }
}

static uint32_t vote(const lc_ptx_instruction *in, uint32_t ayes, uint32_t members) {
  ayes &= members;
  return LC_PTX_HAS(in, ballot) ? ayes
         : LC_PTX_HAS(in, all)  ? ayes == members
         : LC_PTX_HAS(in, any)  ? ayes != 0
                                : ayes == 0 || ayes == members;
}

static uint32_t reduce(const lc_ptx_instruction *in, const uint32_t *values, uint32_t members) {
  const uint32_t flip = (uint32_t)(in->types[0].kind == LC_PTX_SIGNED) << 31;
  uint32_t total = values[__builtin_ctz(members)];
  LC_PTX_EACH_ACTIVE(lane, members & (members - 1)) {
    const uint32_t value = values[lane];
    const bool is_less = (value ^ flip) < (total ^ flip);
    total = LC_PTX_HAS(in, add)                    ? total + value
            : LC_PTX_HAS(in, and)                  ? total & value
            : LC_PTX_HAS(in, or)                   ? total | value
            : LC_PTX_HAS(in, xor)                  ? total ^ value
            : is_less == (bool)LC_PTX_HAS(in, min) ? value
                                                   : total;
  }
  return total;
}

LC_PTX_HANDLER(lc_ptx_exchange) {
  if (in->operation == LC_PTX_SHFL) {
    shuffle(warp, in, mask);
    return;
  }
  const uint32_t ayes = lc_ptx_holds(warp, &in->operands[1]);
  lc_ptx_slot given;
  memcpy(&given, lc_ptx_lanes(warp, &in->operands[1]), sizeof given);
  LC_PTX_EACH_ACTIVE(lane, mask) {
    const uint32_t members = (lc_ptx_lanes(warp, &in->operands[2])[lane] & mask) | 1U << lane;
    lc_ptx_put(warp, in->operands, lane,
               in->operation == LC_PTX_ACTIVEMASK ? mask
               : in->operation == LC_PTX_VOTE     ? vote(in, ayes, members)
                                                  : reduce(in, given.lanes, members));
  }
}
