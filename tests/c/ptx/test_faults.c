// Each fault stands beside a right kernel that differs from it as little as it can.
#include "kernels.h"

#define STORE "st.shared.u32 [%s], %t; "
#define BARRIER "bar.sync 0; "
// %r1 gets the address of the word of the thread whose number differs in one bit.
#define PEER(bit) "xor.b32 %r1, %t, " #bit "; mad.lo.u32 %r1, %r1, 4, tile; "
#define OTHER_WARP PEER(32)
#define OTHER_LANE PEER(1)
#define LOAD "ld.shared.u32 %r0, [%r1]; "
#define COPY "cp.async.ca.shared.global [%s], [%in], 4; cp.async.commit_group; "
#define FIRST_THREAD "setp.eq.u32 %p0, %t, 0; "
#define FIRST_WORD "sub.u64 %d1, %out, %d0; "

static const struct {
  const char *body;
  const char *fault;  // Empty if it is right.
} kKernels[] = {
    {STORE BARRIER OTHER_WARP LOAD, ""},
    {STORE OTHER_WARP LOAD, "races with another thread's"},
    {STORE OTHER_LANE LOAD, "races with another thread's write"},
    {STORE "bar.warp.sync -1;" OTHER_LANE LOAD, ""},
    {STORE "bar.warp.sync -1;" OTHER_WARP LOAD, "races with another thread's"},
    {STORE BARRIER OTHER_WARP LOAD BARRIER "st.shared.u32 [%s], 99;", ""},
    {STORE BARRIER OTHER_WARP LOAD "st.shared.u32 [%s], 99;", "races with another thread's"},
    {"st.shared.u32 [tile], 7;", ""},
    {"st.shared.u32 [tile], %t;", "races with another thread's write"},
    {"atom.shared.add.u32 %r0, [tile], %t;", ""},
    {"atom.shared.add.u32 %r0, [tile], %t; ld.shared.u32 %r0, [tile];", "races with"},
    {COPY "cp.async.wait_group 0;" BARRIER OTHER_WARP LOAD, ""},
    {COPY "cp.async.wait_group 1;" BARRIER OTHER_WARP LOAD, "before the wait for a cp.async"},
    {COPY BARRIER "cp.async.wait_group 0;" OTHER_LANE LOAD, "races with another thread's write"},
    {COPY "cp.async.wait_all; ld.shared.u32 %r0, [%s];", ""},
    {"cp.async.ca.shared.global [%s], [%in], 4; cp.async.wait_group 0; ld.shared.u32 %r0, [%s];",
     "before the wait for a cp.async"},
    {"st.shared.u32 [%s+768], 1;", ""},
    {"st.shared.u32 [%s+772], 1;", "store to shared memory at byte 1152 is outside"},
    {".shared .align 16 .b8 odd[12]; ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [odd];" STORE, ""},
    {".shared .align 16 .b8 odd[12]; st.shared.v4.u32 [odd], {0, 0, 0, 0};" STORE, "is outside"},
    {"ld.shared.u32 %r0, [%s+-4];", "is outside every variable"},
    {"ld.global.u32 %r0, [%in+15872];", ""},
    {"ld.global.u32 %r0, [%in+15876];", "load from global memory at byte 16384 is out of bounds"},
    {"st.global.u32 [%out+-4], 1;", "at byte -4 is out of bounds"},
    {"ld.global.v2.u32 {%r0, %r1}, [%in];", "at byte 4 is misaligned"},
    {".local .b8 own[8]; st.local.u32 [own+4], 1;", ""},
    {".local .b8 own[8]; st.local.u32 [own+8], 1;", "local memory at byte 8 is out of bounds"},
    {FIRST_THREAD FIRST_WORD "@%p0 st.global.u32 [%d1], 1;", "another block writes too"},
    {FIRST_WORD "red.global.add.u32 [%d1], 1;", ""},
    {"ld.global.u32 %r0, [%out]; st.global.u32 [%out], %t;", ""},
    {"ld.global.u32 %r0, [%out+256]; st.global.u32 [%out], %t;", "races with another block's read"},
    {"st.global.u32 [%out], %t; ld.global.u32 %r0, [%out+4];", "races with another thread's"},
    {FIRST_THREAD "@%p0 bra END;" BARRIER "END:", ""},
    {FIRST_THREAD "@%p0 bra OWN;" BARRIER "ret; OWN:" BARRIER, "different barriers"},
    {FIRST_THREAD "@%p0 bra WAIT; shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; WAIT:" BARRIER,
     "never come"},
    {FIRST_THREAD "@%p0 ret; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile];",
     "only part of a warp"},
    {FIRST_THREAD "@%p0 trap;", "a trap"},
};

static void test_faults_are_found_and_named(void) {
  for (size_t i = 0; i < sizeof kKernels / sizeof *kKernels; i++) {
    trial *run = fresh_trial();
    run_body(kKernels[i].body, 2, 64, kWhole, run);
    check_verdict(run, *kKernels[i].fault ? LC_PTX_FAULT : LC_PTX_RAN, kKernels[i].fault,
                  kKernels[i].body);
  }
}

static void test_what_is_not_known_is_never_passed(void) {
  static const char *const kBodies[] = {
      "frobnicate.u32 %r0, %r1;",
      "add.sat.s32 %r0, %r1, %r2;",
      "ld.acquire.gpu.u32 %r0, [%in];",
      "mov.u32 %r0, %clock;",
      "bar.sync 1, 32;",
      "call.uni printf, ();",
      "bra NOWHERE;",
      "bra END; tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%in, {%r4}]; END:",
  };
  for (size_t i = 0; i < sizeof kBodies / sizeof *kBodies; i++) {
    trial *run = fresh_trial();
    run_body(kBodies[i], 1, 32, kWhole, run);
    check_verdict(run, LC_PTX_UNJUDGED, "does not know", kBodies[i]);
  }
  trial *run = fresh_trial();
  run_body("AGAIN: bra AGAIN;", 1, 32, kWhole, run);
  check_verdict(run, LC_PTX_UNJUDGED, "too long", "an endless loop");
}

static void test_launches_that_a_gpu_refuses_are_faults(void) {
  static const struct {
    int64_t grid_depth, threads, shared_bytes;
    int arguments;
    const char *fault;
  } kLaunches[] = {
      {1, 1024, 47 << 10, 2, ""},
      {1, 32, 99 << 10, 2, ""},
      {65536, 32, 0, 2, "grid's size"},
      {1, 1025, 0, 2, "number of threads"},
      {1, 32, (47 << 10) + 1, 2, "more shared memory"},  // TVM would not ask for more than 48 KiB.
      {1, 32, (99 << 10) + 1, 2, "more shared memory"},
      {1, 32, 0, 1, "do not fit the parameters"},
  };
  lc_text text = {0};
  add_kernel(&text, "only", "");
  lc_kernel_argument arguments[] = {{0, 8, 0}, {1, 8, 0}};
  lc_ptx_options options = kWhole;
  options.shared_bytes = 100 << 10;
  for (size_t i = 0; i < sizeof kLaunches / sizeof *kLaunches; i++) {
    lc_launch launch = {"only",
                        {1, 1, kLaunches[i].grid_depth},
                        {kLaunches[i].threads, 1, 1},
                        kLaunches[i].shared_bytes,
                        arguments,
                        kLaunches[i].arguments};
    trial *run = fresh_trial();
    run_text(text.data, text.length, &launch, 1, options, run);
    check_verdict(run, *kLaunches[i].fault ? LC_PTX_FAULT : LC_PTX_RAN, kLaunches[i].fault, "");
  }
  free(text.data);
}

static void test_unwritten_memory_spoils_the_results(void) {
  trial *run = fresh_trial();
  run_body("ld.shared.f32 %r0, [%s]; st.global.f32 [%out], %r0;", 1, 64, kWhole, run);
  for (int i = 0; i < 64; i++) {
    float value;
    memcpy(&value, &run->out[i], sizeof value);
    CHECK(!(fabsf(value) < 1e30F));
  }
}

static void test_bank_conflicts_are_counted(void) {
  for (int stride = 1; stride <= 8; stride++) {
    char body[128];
    snprintf(body, sizeof body, "mov.u32 %%r1, tile; mad.lo.u32 %%r1, %%t, %d, %%r1; %s",
             4 * stride, LOAD);
    trial *run = fresh_trial();
    run_body(body, 1, 32, kWhole, run);
    CHECK_EQUAL(run->report.other_banks.requests, 1);
    CHECK_EQUAL(run->report.other_banks.passes, stride & -stride);
  }
}

int main(void) {
  test_faults_are_found_and_named();
  test_what_is_not_known_is_never_passed();
  test_launches_that_a_gpu_refuses_are_faults();
  test_unwritten_memory_spoils_the_results();
  test_bank_conflicts_are_counted();
}
