// A kernel, decoded.
#ifndef LOOPCAST_PTX_PROGRAM_H
#define LOOPCAST_PTX_PROGRAM_H

#include "base/containers.h"
#include "base/error.h"
#include "ptx/ptx.h"

enum { LC_PTX_LANES = 32, LC_PTX_MOST_GROUPS = 12, LC_PTX_MOST_TYPES = 4 };
#define LC_PTX_ALL_LANES UINT32_MAX

// 32 bits for each lane of a warp. A 64-bit register has two slots: the low halves, then the high.
typedef struct lc_ptx_slot {
  uint32_t lanes[LC_PTX_LANES];
} lc_ptx_slot;

typedef enum lc_ptx_kind {
  LC_PTX_PREDICATE = 1 << 0,
  LC_PTX_BITS = 1 << 1,
  LC_PTX_UNSIGNED = 1 << 2,
  LC_PTX_SIGNED = 1 << 3,
  LC_PTX_FLOAT = 1 << 4,
  LC_PTX_BFLOAT = 1 << 5,
  LC_PTX_TF32 = 1 << 6,
  LC_PTX_E4M3 = 1 << 7,
  LC_PTX_E5M2 = 1 << 8,
  LC_PTX_INTEGER = LC_PTX_UNSIGNED | LC_PTX_SIGNED,
  LC_PTX_REAL = LC_PTX_FLOAT | LC_PTX_BFLOAT | LC_PTX_TF32 | LC_PTX_E4M3 | LC_PTX_E5M2,
} lc_ptx_kind;

typedef struct lc_ptx_type {
  uint16_t kind;
  uint8_t bits;   // Of one value.
  uint8_t count;  // Values packed in a register, as in f16x2.
} lc_ptx_type;

// A generic address has its space above this many bits. Buffer n of a plan is LC_PTX_GLOBAL + n.
enum { LC_PTX_WINDOW_BITS = 40 };
typedef enum lc_ptx_space {
  LC_PTX_GENERIC,
  LC_PTX_SHARED,
  LC_PTX_LOCAL,
  LC_PTX_CONSTANT,
  LC_PTX_PARAMETER,
  LC_PTX_GLOBAL,
} lc_ptx_space;

// clang-format off
typedef enum lc_ptx_operation {
  // Arithmetic, on integers or floats.
  LC_PTX_ADD, LC_PTX_SUB, LC_PTX_MUL, LC_PTX_MAD, LC_PTX_DIV, LC_PTX_ABS, LC_PTX_NEG, LC_PTX_MIN,
  LC_PTX_MAX, LC_PTX_SETP, LC_PTX_SET, LC_PTX_CVT,
  // On integers and bits.
  LC_PTX_REM, LC_PTX_AND, LC_PTX_OR, LC_PTX_XOR, LC_PTX_NOT, LC_PTX_CNOT, LC_PTX_LOP3, LC_PTX_SHL,
  LC_PTX_SHR, LC_PTX_SHF, LC_PTX_BFE, LC_PTX_BFI, LC_PTX_BFIND, LC_PTX_BREV, LC_PTX_POPC,
  LC_PTX_CLZ, LC_PTX_PRMT, LC_PTX_DP4A, LC_PTX_DP2A, LC_PTX_SELP, LC_PTX_MOV, LC_PTX_CVTA,
  // On floats.
  LC_PTX_RCP, LC_PTX_SQRT, LC_PTX_RSQRT, LC_PTX_SIN, LC_PTX_COS, LC_PTX_LG2, LC_PTX_EX2,
  LC_PTX_TANH, LC_PTX_COPYSIGN, LC_PTX_TESTP,
  // On memory.
  LC_PTX_LD, LC_PTX_ST, LC_PTX_ATOM, LC_PTX_COPY, LC_PTX_COMMIT, LC_PTX_WAIT, LC_PTX_NOTHING,
  LC_PTX_TRAP,
  // From here on, block.c decides when an instruction runs.
  LC_PTX_BRA, LC_PTX_EXIT, LC_PTX_BARRIER, LC_PTX_PROXY_FENCE, LC_PTX_ACTIVEMASK,
  // These wait for the lanes that their last operand names,
  LC_PTX_WARP_BARRIER, LC_PTX_SHFL, LC_PTX_VOTE, LC_PTX_REDUX,
  // and these for the whole warp.
  LC_PTX_LDMATRIX, LC_PTX_STMATRIX, LC_PTX_MMA, LC_PTX_WMMA_LOAD, LC_PTX_WMMA_STORE, LC_PTX_WMMA,
  LC_PTX_WGMMA, LC_PTX_WGMMA_FENCE, LC_PTX_WGMMA_COMMIT, LC_PTX_WGMMA_WAIT,
} lc_ptx_operation;

// The modifiers that change what an instruction does. Each is spelled as in PTX.
#define LC_PTX_MODIFIERS(X) \
  X(lo) X(hi) X(wide) X(sat) X(satfinite) X(relu) X(cc) X(ftz) X(approx) X(full) X(NaN) \
  X(rn) X(rz) X(rm) X(rp) X(rna) X(rni) X(rzi) X(rmi) X(rpi) \
  X(and) X(or) X(xor) X(add) X(min) X(max) X(exch) X(cas) X(inc) X(dec) \
  X(l) X(r) X(wrap) X(clamp) X(shiftamt) X(to) X(up) X(down) X(bfly) X(idx) \
  X(all) X(any) X(uni) X(ballot) X(trans) X(a) X(b) X(c) X(d) \
  X(finite) X(infinite) X(number) X(notanumber) X(normal) X(subnormal)
// clang-format on

#define LC_PTX_MODIFIER_NUMBER(name) lc_ptx_modifier_##name,
enum { LC_PTX_MODIFIERS(LC_PTX_MODIFIER_NUMBER) LC_PTX_MODIFIER_COUNT };
#define LC_PTX_HAS(instruction, name) ((instruction)->modifiers >> lc_ptx_modifier_##name & 1)

// A comparison is the set of these outcomes for which it holds.
enum { LC_PTX_LESS = 1, LC_PTX_EQUAL = 2, LC_PTX_GREATER = 4, LC_PTX_UNORDERED = 8 };

typedef struct lc_ptx_operand {
  int32_t
      slot;  // Among the constants or the registers. Until those are packed, a register's number.
  bool is_constant;
  bool is_wide;
  bool is_predicate;
  bool is_negated;
  bool is_address;  // It is in brackets.
  int64_t offset;   // Of an address.
} lc_ptx_operand;

typedef struct lc_ptx_warp lc_ptx_warp;
typedef struct lc_ptx_instruction lc_ptx_instruction;
// Carries the instruction out for the lanes in `mask`.
typedef void (*lc_ptx_handler)(lc_ptx_warp *warp, const lc_ptx_instruction *in, uint32_t mask);

struct lc_ptx_instruction {
  lc_ptx_handler run;
  // As they are written, with vectors flattened. The first `writes` are destinations. There are
  // always five at least, so that a handler may fetch some that it does not use.
  lc_ptx_operand *operands;
  int16_t operand_count;
  int16_t writes;
  uint8_t operation;
  bool is_guarded;
  uint16_t work;  // See lc_ptx_options.
  lc_ptx_operand guard;
  uint64_t modifiers;
  uint64_t products;  // A wgmma has a bit of its own. Others have those whose sums they use.
  lc_ptx_type types[LC_PTX_MOST_TYPES];
  uint8_t groups[LC_PTX_MOST_GROUPS];  // How many operands each vector or pair has.
  uint8_t group_count;
  uint8_t type_count;
  uint8_t space;
  uint8_t comparison;
  uint8_t vector;    // As in .v4 and .x4.
  bool takes_carry;  // As addc does.
  bool by_columns[2];
  int16_t shape[3];  // m, n and k.
  int32_t target;    // Of a branch.
  int32_t line;
};

// The special registers that a kernel may read. Each is an ordinary register, of this number.
enum {
  LC_PTX_TID = 0,
  LC_PTX_NTID = 3,
  LC_PTX_CTAID = 6,
  LC_PTX_NCTAID = 9,
  LC_PTX_LANEID = 12,
  LC_PTX_WARPID,
  LC_PTX_CARRY,
  LC_PTX_SPECIAL_COUNT,
};

typedef struct lc_ptx_parameter {
  int slot;  // The constant that a launch puts it in.
  int bytes;
} lc_ptx_parameter;

typedef struct lc_ptx_span {
  int64_t begin;
  int64_t end;
} lc_ptx_span;

typedef struct lc_ptx_kernel {
  const char *name;
  const lc_ptx_module *module;
  lc_ptx_instruction *code;  // It ends in LC_PTX_EXIT.
  int length;
  // Only what decides where it stores in global memory; NULL if that depends on data.
  lc_ptx_instruction *footprint;
  int register_count;
  int slot_count;
  lc_ptx_slot *constants;
  int constant_count;
  lc_list parameters;        // Of lc_ptx_parameter.
  lc_list shared_variables;  // Of lc_ptx_span. There are gaps between them, which catch overruns.
  int64_t static_bytes;      // Without the gaps.
  int64_t dynamic_begin;
  int64_t local_bytes;
  int64_t most_threads;
  // The least that one store to each space writes, which is as finely as they need watching.
  int shared_granule;
  int global_granule;
  // Bits by parameter, of those that it may load from and store to. The last bit is for the rest.
  uint64_t loaded;
  uint64_t stored;
  bool has_atomics;
} lc_ptx_kernel;

struct lc_ptx_module {
  lc_arena arena;
  const char *text;
  lc_map symbols;  // Of lc_ptx_symbol.
  uint8_t *data;   // Its .const and .global variables, which are all read-only.
  int64_t data_bytes;
};

static inline int lc_ptx_type_bytes(lc_ptx_type type) {
  return type.bits * type.count / 8;
}

// In `error`, LC_INVALID gives the reason why the kernel cannot be judged.

// module.c
LC_CHECKED lc_status lc_ptx_find_kernel(lc_ptx_module *module, const char *name,
                                        const lc_ptx_kernel **kernel, lc_error *error);
// opcodes.c. The first reads a mnemonic with its modifiers, and the second checks the operands.
bool lc_ptx_decode_opcode(const char *text, size_t length, lc_ptx_instruction *in);
bool lc_ptx_complete(lc_ptx_instruction *in);
bool lc_ptx_type_named(const char *text, size_t length, lc_ptx_type *type);
// footprint.c. Marks the instructions that the footprint keeps, and gives for each of the others
// where to go on. False if there is no footprint.
bool lc_ptx_slice(const lc_ptx_kernel *kernel, lc_arena *scratch, bool *is_kept, int *onward);
// registers.c
void lc_ptx_pack_registers(lc_ptx_kernel *kernel, lc_arena *scratch);
// handlers.c. Sets `run` and `work`.
void lc_ptx_choose_handler(lc_ptx_instruction *in);
// prepare.c. Does the three above, for a kernel that has just been read.
LC_CHECKED lc_status lc_ptx_prepare(lc_ptx_kernel *kernel, lc_arena *arena, lc_error *error);

// The address operand of a store, or NULL for another instruction.
static inline const lc_ptx_operand *lc_ptx_stored_address(const lc_ptx_instruction *in) {
  const bool stores = in->operation == LC_PTX_ST || in->operation == LC_PTX_ATOM ||
                      in->operation == LC_PTX_WMMA_STORE || in->operation == LC_PTX_STMATRIX ||
                      in->operation == LC_PTX_COPY;
  return stores ? &in->operands[in->writes] : NULL;
}

static inline bool lc_ptx_may_be_in(const lc_ptx_instruction *in, lc_ptx_space space) {
  return in->space == space || in->space == LC_PTX_GENERIC;
}

#endif
