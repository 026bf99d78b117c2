// Which function carries an instruction out, and about how many nanoseconds that takes.
#include "base/numbers.h"
#include "ptx/machine.h"

enum {
  kBranchWork = 4,
  kHotWork = 4,
  kLaneByLaneWork = 150,
  kQuickLoadWork = 40,
  kAccessWork = 300,
  kProductsPerWork = 4,
};

static LC_PTX_HANDLER(do_nothing) {
  (void)warp;
  (void)in;
  (void)mask;
}

static LC_PTX_HANDLER(trap) {
  lc_ptx_stop(warp, in, __builtin_ctz(mask), LC_PTX_FAULT, "it runs into a trap");
}

lc_ptx_handler lc_ptx_general_handler(const lc_ptx_instruction *in) {
  switch (in->operation) {
    case LC_PTX_SETP:
    case LC_PTX_SET:
      return lc_ptx_compare;
    case LC_PTX_CVT:
      return lc_ptx_convert;
    case LC_PTX_MOV:
      return lc_ptx_move;
    case LC_PTX_SELP:
      return lc_ptx_integer;
    case LC_PTX_LD:
      return lc_ptx_load;
    case LC_PTX_ST:
      return lc_ptx_store;
    case LC_PTX_ATOM:
      return lc_ptx_atomic;
    case LC_PTX_COPY:
    case LC_PTX_COMMIT:
    case LC_PTX_WAIT:
      return lc_ptx_copy_async;
    case LC_PTX_TRAP:
      return trap;
    case LC_PTX_ACTIVEMASK:
    case LC_PTX_SHFL:
    case LC_PTX_VOTE:
    case LC_PTX_REDUX:
      return lc_ptx_exchange;
    default:
      break;
  }
  if (in->operation < LC_PTX_LD) {
    return in->types[0].kind & LC_PTX_REAL ? lc_ptx_float : lc_ptx_integer;
  }
  return in->operation >= LC_PTX_WGMMA      ? lc_ptx_warpgroup
         : in->operation >= LC_PTX_LDMATRIX ? lc_ptx_matrix
                                            : do_nothing;
}

static bool has_avx2(void) {
#if defined(__x86_64__) && !defined(LC_PLAIN_KERNELS)
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

static int64_t work_of(const lc_ptx_instruction *in) {
  const int16_t *shape = in->shape;
  switch (in->operation) {
    case LC_PTX_LD:
      return lc_ptx_type_bytes(in->types[0]) == 4 && in->space != LC_PTX_LOCAL
                 ? kQuickLoadWork * (1 + in->vector)
                 : kAccessWork;
    case LC_PTX_ST:
    case LC_PTX_LDMATRIX:
    case LC_PTX_STMATRIX:
      return kAccessWork;
    case LC_PTX_COPY:
    case LC_PTX_ATOM:
      return 2 * kAccessWork;
    case LC_PTX_WMMA_LOAD:
    case LC_PTX_WMMA_STORE:
      return 8 * kAccessWork;
    case LC_PTX_MMA:
    case LC_PTX_WMMA:
      return (int64_t)shape[0] * shape[1] * shape[2] / kProductsPerWork;
    case LC_PTX_WGMMA:  // Of which a warp has a quarter.
      return (int64_t)shape[0] * shape[1] * shape[2] / kProductsPerWork / 4;
    case LC_PTX_BRA:
    case LC_PTX_EXIT:
    case LC_PTX_BARRIER:
      return kBranchWork;
    default:
      return kLaneByLaneWork * (in->types[0].kind & LC_PTX_REAL ? 2 * in->types[0].count : 1);
  }
}

void lc_ptx_choose_handler(lc_ptx_instruction *in) {
  const lc_ptx_handler hot = has_avx2() ? lc_ptx_hot_handler_avx2(in) : lc_ptx_hot_handler(in);
  in->run = hot ? hot : lc_ptx_general_handler(in);
  in->work =
      (uint16_t)lc_min((hot ? kHotWork : work_of(in)) + in->is_guarded * kHotWork, UINT16_MAX);
}
