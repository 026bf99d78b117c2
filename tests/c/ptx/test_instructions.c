// Single instructions: against values worked out from the PTX specification, and the quick handlers
// against the general ones.
#include "base/random.h"
#include "kernels.h"
#include "ptx/machine.h"

// Each leaves its result in %r0.
static const struct {
  const char *code;
  uint32_t expected;
} kResults[] = {
    {"mul.hi.s32 %r0, -2, 0x40000001;", 0xffffffff},
    {"mul.hi.u32 %r0, 0xfffffffe, 3;", 2},
    {"mul.hi.s64 %d1, -1, 5; cvt.u32.u64 %r0, %d1;", 0xffffffff},
    {"mul.wide.s16 %r0, -3, 7;", (uint32_t)-21},
    {"div.s32 %r0, -7, 2;", (uint32_t)-3},
    {"rem.s32 %r0, -7, 2;", (uint32_t)-1},
    {"add.cc.u32 %r1, 0xffffffff, 1; addc.u32 %r0, 5, 0;", 6},
    {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0;", 4},
    {"min.u32 %r0, -1, 3;", 3},
    {"min.s32 %r0, -1, 3;", (uint32_t)-1},
    {"shl.b32 %r0, 1, 32;", 0},
    {"shr.s32 %r0, -8, 40;", (uint32_t)-1},
    {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
    {"shf.r.clamp.b32 %r0, 1, 7, 40;", 7},
    {"bfe.s32 %r0, 0x0f00, 8, 4;", (uint32_t)-1},
    {"bfe.u32 %r0, 0xabcd, 4, 8;", 0xbc},
    {"bfi.b32 %r0, 0xf, 0x1000, 4, 2;", 0x1030},
    {"bfind.u32 %r0, 0x10;", 4},
    {"clz.b32 %r0, 0x10;", 27},
    {"brev.b32 %r0, 1;", 0x80000000},
    {"popc.b64 %r0, 0xff00000001;", 9},
    {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741;", 0xff774411},
    {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1e;", 0x1e},
    {"dp4a.s32.u32 %r0, 0xff0102fe, 0x01020304, 10;", 9},
    {"dp2a.hi.s32.s32 %r0, 0xffff0002, 0x0503aaaa, 0;", 1},
    {"mov.b32 {%h0, %h1}, 0x12345678; mov.b32 %r0, {%h1, %h0};", 0x56781234},
    {"cvt.sat.s8.s32 %r0, -300;", (uint32_t)-128},
    {"cvt.s32.s8 %r0, 0x180;", (uint32_t)-128},
    {"cvt.rzi.s32.f32 %r0, -2.7;", (uint32_t)-2},
    {"cvt.rni.s32.f32 %r0, 2.5;", 2},
    {"cvt.rzi.s32.f32 %r0, 0f7F800000;", 0x7fffffff},
    {"cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0},
    {"cvt.rmi.f32.f32 %r0, -0.5;", 0xbf800000},
    {"cvt.rn.f32.u32 %r0, 0x01000001;", 0x4b800000},
    {"cvt.rp.f32.u32 %r0, 0x01000001;", 0x4b800001},
    {"cvt.rn.f16x2.f32 %r0, 1.0, 65520.0;", 0x3c007c00},
    {"cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000;", 0x3f803f82},
    {"cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3f802000},
    {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, -1.0; cvt.u32.u16 %r0, %h0;", 0x7eb8},
    {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000},
    {"fma.rm.f32 %r0, 0f3F800001, 0fBF800001, 0f00000000;", 0xbf800003},
    {"fma.rn.f16x2 %r0, 0x3c004000, 0x42004200, 0x3c00bc00;", 0x44004500},
    {"add.ftz.f32 %r0, 0f00000001, 0f00000001;", 0},
    {"add.sat.f32 %r0, 0.75, 0.75;", 0x3f800000},
    {"max.f32 %r0, 0f7FC00000, 2.0;", 0x40000000},
    {"min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
    {"ex2.approx.f32 %r0, 3.0;", 0x41000000},
    {"rsqrt.approx.f32 %r0, 4.0;", 0x3f000000},
    {"copysign.f32 %r0, -1.0, 2.0;", 0xc0000000},
    {"setp.ltu.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0, 1, 2, %p0;", 1},
    {"setp.ne.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0, 1, 2, %p0;", 2},
    {"setp.lo.u32 %p0|%p1, -1, 1; selp.b32 %r0, 1, 2, %p1;", 1},
    {"set.gt.f32.s32 %r0, 2, -1;", 0x3f800000},
    // Of lane 0.
    {"shfl.sync.down.b32 %r0, %t, 5, 31, -1;", 5},
    {"shfl.sync.up.b32 %r0|%p0, %t, 5, 0, -1; @%p0 mov.u32 %r0, 99;", 0},
    {"shfl.sync.bfly.b32 %r0, %t, 16, 31, -1;", 16},
    {"shfl.sync.idx.b32 %r0, %t, 11, 0x181f, -1;", 3},
    {"setp.lt.u32 %p0, %t, 4; vote.sync.ballot.b32 %r0, %p0, -1;", 15},
    {"redux.sync.add.u32 %r0, %t, -1;", 496},
    {"setp.ge.u32 %p0, %t, 3; @%p0 bra SKIP; activemask.b32 %r0; SKIP:", 7},
};

static void test_results_are_those_of_the_specification(void) {
  for (size_t i = 0; i < sizeof kResults / sizeof *kResults; i++) {
    char body[256];
    snprintf(body, sizeof body, "%s st.global.u32 [%%out], %%r0;", kResults[i].code);
    trial *run = fresh_trial();
    run_body(body, 1, LC_PTX_LANES, kWhole, run);
    check_verdict(run, LC_PTX_RAN, "", body);
    if (run->out[0] != kResults[i].expected) {
      fprintf(stderr, "%s gives %#x\n", kResults[i].code, run->out[0]);
      abort();
    }
  }
}

static const char *const kQuickForms[] = {
    "mov.b32 %r0, %r1;",
    "mov.b16 %h0, %h1;",
    "mov.b64 %d0, %d1;",
    "mov.b32 %r0, {%h1, %h2};",
    "add.s32 %r0, %r1, %r2;",
    "add.s16 %h0, %h1, %h2;",
    "add.s64 %d0, %d1, %d2;",
    "sub.s32 %r0, %r1, %r2;",
    "mul.lo.s32 %r0, %r1, %r2;",
    "mad.lo.s16 %h0, %h1, %h2, %h3;",
    "mul.hi.s32 %r0, %r1, %r2;",
    "mul.hi.u32 %r0, %r1, %r2;",
    "mul.wide.s32 %d0, %r1, %r2;",
    "mul.wide.u32 %d0, %r1, %r2;",
    "and.b32 %r0, %r1, %r2;",
    "or.b32 %r0, %r1, %r2;",
    "xor.b32 %r0, %r1, %r2;",
    "not.b32 %r0, %r1;",
    "shl.b32 %r0, %r1, %r2;",
    "shl.b16 %h0, %h1, %r2;",
    "shl.b64 %d0, %d1, %r2;",
    "shr.u32 %r0, %r1, %r2;",
    "shr.s32 %r0, %r1, %r2;",
    "shr.u16 %h0, %h1, %r2;",
    "selp.f32 %r0, %r1, %r2, %p1;",
    "setp.le.s32 %p0, %r1, %r2;",
    "setp.gt.u32 %p0, %r1, %r2;",
    "setp.neu.f32 %p0, %r1, %r2;",
    "setp.ge.f32 %p0, %r1, %r2;",
    "cvt.u32.u16 %r0, %h1;",
    "cvt.u16.u32 %h0, %r1;",
    "cvt.u32.u64 %r0, %d1;",
    "cvt.s64.s32 %d0, %r1;",
    "cvt.u64.u32 %d0, %r1;",
    "cvt.f32.f16 %r0, %h1;",
    "cvt.f32.bf16 %r0, %h1;",
    "cvt.rn.f16.f32 %h0, %r1;",
    "add.f32 %r0, %r1, %r2;",
    "sub.f32 %r0, %r1, %r2;",
    "mul.f32 %r0, %r1, %r2;",
    "div.rn.f32 %r0, %r1, %r2;",
    "fma.rn.f32 %r0, %r1, %r2, %r3;",
    "max.f32 %r0, %r1, %r2;",
    "add.f16 %h0, %h1, %h2;",
    "sub.f16 %h0, %h1, %h2;",
    "mul.f16 %h0, %h1, %h2;",
    "fma.rn.f16 %h0, %h1, %h2, %h3;",
};

static uint32_t draw_word(lc_random *random) {
  static const uint32_t kEdges[] = {0,          0x80000000, 0x7f800000, 0xffffffff, 0x7fc00000,
                                    0x477ff000, 0x33000000, 0x7c00,     0x8000,     0x3c00};
  const uint32_t any = (uint32_t)lc_random_next(random);
  const int kind = lc_random_below(random, 4);
  return kind == 0 ? kEdges[any % (sizeof kEdges / sizeof *kEdges)] : kind == 1 ? any % 70 : any;
}

// NaNs are alike, and the bits above a narrow result mean nothing.
static bool are_alike(const lc_ptx_instruction *in, uint64_t one, uint64_t other) {
  const lc_ptx_type type = in->types[0];
  if (in->operation == LC_PTX_SETP) {
    return (one & 1) == (other & 1);
  }
  const bool are_nan = (type.kind & LC_PTX_REAL) && isnan(lc_ptx_decode_float(type, one)) &&
                       isnan(lc_ptx_decode_float(type, other));
  return are_nan || (type.bits == 16 ? (uint16_t)one == (uint16_t)other : one == other);
}

static void compare_handlers(const lc_ptx_kernel *kernel, lc_ptx_handler quick, const char *form) {
  const lc_ptx_instruction *in = &kernel->code[kernel->length - 3];  // Before the return.
  const size_t bytes = kernel->slot_count * sizeof(lc_ptx_slot);
  lc_ptx_warp warps[] = {{.banks = {malloc(bytes)}}, {.banks = {malloc(bytes)}}};
  lc_random random = {1};
  CHECK(quick && warps[0].banks[0] && warps[1].banks[0]);
  for (int round = 0; round < 100; round++) {
    for (int i = 0; i < kernel->slot_count * LC_PTX_LANES; i++) {
      warps[0].banks[0][i / LC_PTX_LANES].lanes[i % LC_PTX_LANES] = draw_word(&random);
    }
    memcpy(warps[1].banks[0], warps[0].banks[0], bytes);
    const uint32_t mask = round % 4 ? LC_PTX_ALL_LANES : (uint32_t)lc_random_next(&random);
    quick(&warps[0], in, mask);
    lc_ptx_general_handler(in)(&warps[1], in, mask);
    LC_PTX_EACH_LANE(lane) {
      check_that(are_alike(in, lc_ptx_get(&warps[0], in->operands, lane),
                           lc_ptx_get(&warps[1], in->operands, lane)),
                 form, __FILE__, __LINE__);
    }
  }
  free(warps[0].banks[0]);
  free(warps[1].banks[0]);
}

static void test_quick_handlers_agree_with_the_general_ones(void) {
  for (size_t i = 0; i < sizeof kQuickForms / sizeof *kQuickForms; i++) {
    lc_text text = {0};
    lc_ptx_module *module = NULL;
    const lc_ptx_kernel *kernel = NULL;
    add_kernel(&text, "only", kQuickForms[i]);
    CHECK_OK(lc_ptx_module_create(text.data, text.length, &module, NULL));
    CHECK_OK(lc_ptx_find_kernel(module, "only", &kernel, NULL));
    const lc_ptx_instruction *in = &kernel->code[kernel->length - 3];
    compare_handlers(kernel, lc_ptx_hot_handler(in), kQuickForms[i]);
    compare_handlers(kernel, in->run, kQuickForms[i]);  // This CPU's.
    lc_ptx_module_destroy(module);
    free(text.data);
  }
}

int main(void) {
  test_results_are_those_of_the_specification();
  test_quick_handlers_agree_with_the_general_ones();
}
