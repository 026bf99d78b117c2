// PTX text. Whatever it says, the interpreter stays within its own memory, and ends.
#include "fuzz.h"
#include "ptx/kernels.h"

char *make_seed(size_t *size) {
  lc_text text = {0};
  lc_text_add(
      &text,
      ".global .align 4 .b8 table[8] = {1, 2, 3, 4, 5, 6, 7, 8};\n"
      ".func (.param .b32 result) twice(.param .b32 given) { .reg .b32 %%v;\n"
      "ld.param.b32 %%v, [given]; shl.b32 %%v, %%v, 1; st.param.b32 [result], %%v; ret; }\n");
  add_kernel(&text, "only",
             "cp.async.ca.shared.global [%s], [%in], 4; cp.async.wait_all; fence.proxy.async;\n"
             "bar.sync 0; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r1, %r2, %r3, %r4}, [tile];\n"
             "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r5, %r6}, {%r1, %r2, %r3, %r4},"
             "{%r1, %r2}, {%r3, %r4}; wgmma.fence.sync.aligned;\n"
             "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r5, %r6}, 8, 8, 1, 1, 1, 0, 1;\n"
             "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;\n"
             "{ .param .b32 a; .param .b32 b; st.param.b32 [a], %r5; call.uni (b), twice, (a);\n"
             "ld.param.b32 %r0, [b]; } ld.global.u32 %r7, [table+4];\n"
             "AGAIN: shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1; shr.u32 %r7, %r7, 9;\n"
             "setp.ne.u32 %p0, %r7, 0; @%p0 bra AGAIN; cvt.rn.f32.s32 %r0, %r0;\n"
             "atom.global.add.f32 %r0, [%out], %r0;");
  *size = text.length;
  return text.data;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  lc_kernel_argument arguments[] = {{0, 8, 0}, {1, 8, 0}};
  lc_launch launch = {"only", {3, 1, 1}, {128, 1, 1}, 0, arguments, 2};
  const lc_ptx_options options = {size % 2 ? 1e9 : 0, 1e4, 1e6, 48 << 10, 1, 0, true};
  trial *run = fresh_trial();
  char *text = malloc(size + 1);
  CHECK(text);
  for (size_t i = 0; i < size;
       i++) {  // A digit is the likeliest damage to leave a kernel that runs.
    text[i] = (char)(data[i] < '\n' ? '0' + data[i] : data[i]);
  }
  run_text(text, size, &launch, 1, options, run);
  free(text);
  CHECK(run->report.verdict == LC_PTX_RAN || *run->report.reason.message);
  accepted_inputs += run->report.verdict != LC_PTX_UNJUDGED;
  return 0;
}
