// On x86-64 this file is built for AVX2 and FMA, and is called only if the CPU has them.
#include "ptx/hot_handlers.h"

lc_ptx_handler lc_ptx_hot_handler_avx2(const lc_ptx_instruction *in) {
  return choose_hot_handler(in);
}
