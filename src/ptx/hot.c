#include "ptx/hot_handlers.h"

lc_ptx_handler lc_ptx_hot_handler(const lc_ptx_instruction *in) {
  return choose_hot_handler(in);
}
