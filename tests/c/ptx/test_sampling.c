// Launches that are too large to run whole.
#include "kernels.h"

enum { kThreads = 32, kBlocks = kWords / kThreads };

// A loop stands for a product's, which a footprint leaves out.
#define WORK                                                                     \
  "ld.global.u32 %r0, [%in]; mov.u32 %r1, 0; AGAIN: mad.lo.u32 %r0, %r0, 3, %t;" \
  "add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 500; @%p0 bra AGAIN;"
#define STORE "st.global.u32 [%out], %r0;"

static lc_ptx_options sampling(uint64_t seed) {
  return (lc_ptx_options){0, 2e5, 1e9, 48 << 10, 2, seed, false};
}

// in -> workspace -> out, reversed -> workspace again, which no result depends on -> out in place.
static void run_chain(lc_ptx_options options, trial *run) {
  lc_text text = {0};
  add_kernel(&text, "forward", WORK STORE);
  add_kernel(&text, "reverse",
             "sub.u64 %in, %in, %d0; sub.u64 %in, %in, %d0; add.u64 %in, %in, 16380;" WORK STORE);
  lc_kernel_argument arguments[][2] = {{{0, 8, 0}, {2, 8, 0}},
                                       {{2, 8, 0}, {1, 8, 0}},
                                       {{0, 8, 0}, {2, 8, 0}},
                                       {{1, 8, 0}, {1, 8, 0}}};
  lc_launch launches[4];
  for (int i = 0; i < 4; i++) {
    launches[i] = (lc_launch){i == 1 || i == 2 ? "reverse" : "forward",
                              {kBlocks, 1, 1},
                              {kThreads, 1, 1},
                              0,
                              arguments[i],
                              2};
  }
  run_text(text.data, text.length, launches, 4, options, run);
  check_verdict(run, LC_PTX_RAN, "", "the chain");
  free(text.data);
}

static void test_a_sample_gives_what_the_whole_gives(void) {
  static trial whole;
  whole = *fresh_trial();
  run_chain(kWhole, &whole);
  CHECK_EQUAL(whole.report.blocks_run, 4 * kBlocks);
  for (uint64_t seed = 0; seed < 8; seed++) {
    trial *run = fresh_trial();
    run_chain(sampling(seed), run);
    int known = 0;
    for (int i = 0; i < kWords; i++) {
      CHECK(whole.states[i] == LC_PTX_WRITTEN && run->states[i] != LC_PTX_UNTOUCHED);
      CHECK(run->states[i] == LC_PTX_NOT_RUN || run->out[i] == whole.out[i]);
      known += run->states[i] == LC_PTX_WRITTEN;
    }
    CHECK(known > 2 * kThreads && known < kWords / 4);
    CHECK(run->states[0] == LC_PTX_WRITTEN && run->states[kWords - 1] == LC_PTX_WRITTEN);
  }
}

static void test_stores_are_watched_in_blocks_that_do_not_run(void) {
  trial *run = fresh_trial();
  run_body(WORK "setp.ne.u32 %p1, %i, 2000; @%p1 " STORE, kBlocks, kThreads, sampling(0), run);
  CHECK(run->report.blocks_run < kBlocks / 2 && run->states[2001] == LC_PTX_NOT_RUN);
  CHECK(run->states[2000] == LC_PTX_UNTOUCHED);
  run_body(WORK "setp.eq.u32 %p1, %i, 2000; @%p1 add.u64 %out, %out, 400;" STORE, kBlocks, kThreads,
           sampling(0), run);
  check_verdict(run, LC_PTX_FAULT, "another block writes too", "a stray store");
}

static void test_without_a_footprint_nothing_is_claimed_of_the_rest(void) {
  trial *run = fresh_trial();
  run_body(WORK "setp.ne.u32 %p1, %r0, 7; @%p1 " STORE, kBlocks, kThreads, sampling(0), run);
  check_verdict(run, LC_PTX_RAN, "", "a store that depends on data");
  CHECK(run->states[0] == LC_PTX_WRITTEN && !memchr(run->states, LC_PTX_UNTOUCHED, kWords));
  CHECK(memchr(run->states, LC_PTX_NOT_RUN, kWords));
}

int main(void) {
  test_a_sample_gives_what_the_whole_gives();
  test_stores_are_watched_in_blocks_that_do_not_run();
  test_without_a_footprint_nothing_is_claimed_of_the_rest();
}
