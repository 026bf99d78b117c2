// The instructions that are known. Any other mnemonic, modifier, type or form of operands leaves a
// kernel unjudged, so that nothing is ever passed on a guess.
#include <stdlib.h>
#include <string.h>

#include "ptx/machine.h"
#include "ptx/text.h"

typedef struct opcode {
  const char *mnemonic;
  lc_ptx_operation operation;
  unsigned kinds;  // That its types may have.
  int type_count;
  // A letter for each operand: d for a destination, p for one that may be a pair, s for a source
  // and a for an address. D and S may be vectors. What follows `?` may be left out.
  const char *operands;
  const char *modifiers;  // Each stands between blanks. A class stands for all its members.
} opcode;

#define INTEGER LC_PTX_INTEGER
#define BITS LC_PTX_BITS
#define REAL (LC_PTX_FLOAT | LC_PTX_BFLOAT)
#define LOGICAL (LC_PTX_BITS | LC_PTX_PREDICATE)
#define ANY (INTEGER | BITS | REAL)
#define ROUNDING " rn rz rm rp ftz "
#define MEMORY " <space> <vector> <hint> "
#define MATRIX " sync aligned <shape> <space> "

// The first that fits is taken, so a longer mnemonic comes before its own start.
static const opcode kOpcodes[] = {
    {"add", LC_PTX_ADD, INTEGER, 1, "dss", " cc "},
    {"add", LC_PTX_ADD, REAL, 1, "dss", ROUNDING "sat "},
    {"addc", LC_PTX_ADD, INTEGER, 1, "dss", " cc "},
    {"sub", LC_PTX_SUB, INTEGER, 1, "dss", " cc "},
    {"sub", LC_PTX_SUB, REAL, 1, "dss", ROUNDING "sat "},
    {"subc", LC_PTX_SUB, INTEGER, 1, "dss", " cc "},
    {"mul", LC_PTX_MUL, INTEGER, 1, "dss", " lo hi wide "},
    {"mul", LC_PTX_MUL, REAL, 1, "dss", ROUNDING "sat "},
    {"mad", LC_PTX_MAD, INTEGER, 1, "dsss", " lo hi wide cc "},
    {"madc", LC_PTX_MAD, INTEGER, 1, "dsss", " lo hi cc "},
    {"mad", LC_PTX_MAD, REAL, 1, "dsss", ROUNDING "sat "},
    {"fma", LC_PTX_MAD, REAL, 1, "dsss", ROUNDING "sat relu "},
    {"div", LC_PTX_DIV, INTEGER, 1, "dss", ""},
    {"div", LC_PTX_DIV, LC_PTX_FLOAT, 1, "dss", ROUNDING "approx full "},
    {"rem", LC_PTX_REM, INTEGER, 1, "dss", ""},
    {"abs", LC_PTX_ABS, LC_PTX_SIGNED | REAL, 1, "ds", " ftz "},
    {"neg", LC_PTX_NEG, LC_PTX_SIGNED | REAL, 1, "ds", " ftz "},
    {"min", LC_PTX_MIN, INTEGER | REAL, 1, "dss", " ftz NaN "},
    {"max", LC_PTX_MAX, INTEGER | REAL, 1, "dss", " ftz NaN "},
    {"setp", LC_PTX_SETP, ANY, 1, "pss?s", " <comparison> ftz and or xor "},
    {"set", LC_PTX_SET, ANY, 2, "dss?s", " <comparison> ftz and or xor "},
    {"selp", LC_PTX_SELP, ANY, 1, "dsss", ""},
    {"cvt", LC_PTX_CVT, INTEGER | LC_PTX_REAL, 2, "ds?s",
     ROUNDING "rna rni rzi rmi rpi sat satfinite relu "},
    {"and", LC_PTX_AND, LOGICAL, 1, "dss", ""},
    {"or", LC_PTX_OR, LOGICAL, 1, "dss", ""},
    {"xor", LC_PTX_XOR, LOGICAL, 1, "dss", ""},
    {"not", LC_PTX_NOT, LOGICAL, 1, "ds", ""},
    {"cnot", LC_PTX_CNOT, BITS, 1, "ds", ""},
    {"lop3", LC_PTX_LOP3, BITS, 1, "dssss", ""},
    {"shl", LC_PTX_SHL, BITS, 1, "dss", ""},
    {"shr", LC_PTX_SHR, BITS | INTEGER, 1, "dss", ""},
    {"shf", LC_PTX_SHF, BITS, 1, "dsss", " l r wrap clamp "},
    {"bfe", LC_PTX_BFE, INTEGER, 1, "dsss", ""},
    {"bfi", LC_PTX_BFI, BITS, 1, "dssss", ""},
    {"bfind", LC_PTX_BFIND, INTEGER, 1, "ds", " shiftamt "},
    {"brev", LC_PTX_BREV, BITS, 1, "ds", ""},
    {"popc", LC_PTX_POPC, BITS, 1, "ds", ""},
    {"clz", LC_PTX_CLZ, BITS, 1, "ds", ""},
    {"prmt", LC_PTX_PRMT, BITS, 1, "dsss", ""},
    {"dp4a", LC_PTX_DP4A, INTEGER, 2, "dsss", ""},
    {"dp2a", LC_PTX_DP2A, INTEGER, 2, "dsss", " lo hi "},
    {"mov", LC_PTX_MOV, ANY | LC_PTX_PREDICATE, 1, "DS", ""},
    {"cvta", LC_PTX_CVTA, LC_PTX_UNSIGNED, 1, "ds", " <space> to "},
    {"rcp", LC_PTX_RCP, LC_PTX_FLOAT, 1, "ds", ROUNDING "approx "},
    {"sqrt", LC_PTX_SQRT, LC_PTX_FLOAT, 1, "ds", ROUNDING "approx "},
    {"rsqrt", LC_PTX_RSQRT, LC_PTX_FLOAT, 1, "ds", " approx ftz "},
    {"sin", LC_PTX_SIN, LC_PTX_FLOAT, 1, "ds", " approx ftz "},
    {"cos", LC_PTX_COS, LC_PTX_FLOAT, 1, "ds", " approx ftz "},
    {"lg2", LC_PTX_LG2, LC_PTX_FLOAT, 1, "ds", " approx ftz "},
    {"ex2", LC_PTX_EX2, REAL, 1, "ds", " approx ftz "},
    {"tanh", LC_PTX_TANH, REAL, 1, "ds", " approx "},
    {"copysign", LC_PTX_COPYSIGN, LC_PTX_FLOAT, 1, "dss", ""},
    {"testp", LC_PTX_TESTP, LC_PTX_FLOAT, 1, "ds",
     " finite infinite number notanumber normal subnormal "},
    {"ld", LC_PTX_LD, ANY, 1, "Da", MEMORY},
    {"ldu", LC_PTX_LD, ANY, 1, "Da", MEMORY},
    {"st", LC_PTX_ST, ANY, 1, "aS", MEMORY},
    {"atom", LC_PTX_ATOM, ANY, 1, "das?s",
     " <space> <hint> and or xor add min max exch cas inc dec "},
    {"red", LC_PTX_ATOM, ANY, 1, "as", " <space> <hint> and or xor add min max inc dec "},
    {"cp.async.commit_group", LC_PTX_COMMIT, 0, 0, "", ""},
    {"cp.async.wait_group", LC_PTX_WAIT, 0, 0, "s", ""},
    {"cp.async.wait_all", LC_PTX_WAIT, 0, 0, "", ""},
    {"cp.async", LC_PTX_COPY, 0, 0, "aas?s", " <hint> shared shared::cta global "},
    {"prefetch", LC_PTX_NOTHING, 0, 0, "a", " global L1 L2 "},
    {"trap", LC_PTX_TRAP, 0, 0, "", ""},
    {"bar.warp.sync", LC_PTX_WARP_BARRIER, 0, 0, "s", ""},
    {"bar.sync", LC_PTX_BARRIER, 0, 0, "s", ""},
    {"bar.cta.sync", LC_PTX_BARRIER, 0, 0, "s", ""},
    {"barrier.sync", LC_PTX_BARRIER, 0, 0, "s", " aligned "},
    {"barrier.cta.sync", LC_PTX_BARRIER, 0, 0, "s", " aligned "},
    {"activemask", LC_PTX_ACTIVEMASK, BITS, 1, "d", ""},
    {"shfl.sync", LC_PTX_SHFL, BITS, 1, "pssss", " up down bfly idx "},
    {"vote.sync", LC_PTX_VOTE, LOGICAL, 1, "dss", " all any uni ballot "},
    {"redux.sync", LC_PTX_REDUX, INTEGER | BITS, 1, "dss", " add min max and or xor "},
    {"ldmatrix", LC_PTX_LDMATRIX, BITS, 1, "Da", MATRIX "<vector> trans "},
    {"stmatrix", LC_PTX_STMATRIX, BITS, 1, "aS", MATRIX "<vector> trans "},
    {"mma", LC_PTX_MMA, INTEGER | REAL | LC_PTX_TF32, 4, "DSSS", MATRIX "<layout> satfinite "},
    {"wmma.load", LC_PTX_WMMA_LOAD, INTEGER | REAL | LC_PTX_TF32, 1, "Das",
     MATRIX "<layout> a b c "},
    {"wmma.store", LC_PTX_WMMA_STORE, INTEGER | REAL, 1, "aSs", MATRIX "<layout> d "},
    {"wmma.mma", LC_PTX_WMMA, LC_PTX_FLOAT, 2, "DSSS", MATRIX "<layout> "},
    {"wmma.mma", LC_PTX_WMMA, INTEGER | REAL | LC_PTX_TF32, 4, "DSSS",
     MATRIX "<layout> satfinite "},
    {"wgmma.mma_async", LC_PTX_WGMMA, INTEGER | REAL | LC_PTX_TF32, 3, "DSss?s?s?s?s",
     " sync aligned <shape> satfinite "},
    {"wgmma.fence", LC_PTX_WGMMA_FENCE, 0, 0, "", " sync aligned "},
    {"wgmma.commit_group", LC_PTX_WGMMA_COMMIT, 0, 0, "", " sync aligned "},
    {"wgmma.wait_group", LC_PTX_WGMMA_WAIT, 0, 0, "s", " sync aligned "},
    {"fence.proxy.async", LC_PTX_PROXY_FENCE, 0, 0, "", " shared::cta "},
};

#define MODIFIER_NAME(name) #name,
static const char *const kModifiers[] = {LC_PTX_MODIFIERS(MODIFIER_NAME)};

// They tell caches or the compiler what to do. The orderings that are left out, such as .acquire,
// would let threads communicate in ways that the checks for races do not know.
static const char kHints[] =
    " nc ca cg cs lu cv wb wt volatile weak relaxed cta gpu sys noftz L2::64B L2::128B L2::256B "
    "L1::evict_normal L1::evict_first L1::evict_last L1::no_allocate ";

// By their sets of outcomes.
static const char *const kComparisons[] = {"",    "lt",  "eq",  "le",  "gt",  "ne",  "ge", "num",
                                           "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"};
static const char *const kUnsignedComparisons[] = {"", "lo", "", "ls", "hi", "", "hs"};
static const char *const kSpaces[] = {"", "shared", "local", "const", "param", "global"};

#define POSITION(word, names) position_of(word, names, (int)(sizeof(names) / sizeof *(names)))
static int position_of(lc_ptx_token word, const char *const *names, int count) {
  for (int i = 0; i < count; i++) {
    if (lc_ptx_is(word, names[i])) {
      return i;
    }
  }
  return -1;
}

static bool lists(const char *list, lc_ptx_token word) {
  for (const char *at = list; word.length && *at; at++) {
    if (*at == ' ' && strncmp(at + 1, word.text, word.length) == 0 && at[1 + word.length] == ' ') {
      return true;
    }
  }
  return false;
}

bool lc_ptx_type_named(const char *text, size_t length, lc_ptx_type *type) {
  static const struct {
    const char *stem;
    lc_ptx_kind kind;
    const char *sizes;
  } kFamilies[] = {
      {"b", LC_PTX_BITS, " 8 16 32 64 "},   {"u", LC_PTX_UNSIGNED, " 8 16 32 64 "},
      {"s", LC_PTX_SIGNED, " 8 16 32 64 "}, {"f", LC_PTX_FLOAT, " 16 16x2 32 64 "},
      {"bf", LC_PTX_BFLOAT, " 16 16x2 "},   {"tf", LC_PTX_TF32, " 32 "},
  };
  const lc_ptx_token word = {text, length};
  for (size_t i = 0; i < sizeof kFamilies / sizeof *kFamilies; i++) {
    const size_t stem = strlen(kFamilies[i].stem);
    if (length > stem && strncmp(text, kFamilies[i].stem, stem) == 0 &&
        lists(kFamilies[i].sizes, (lc_ptx_token){text + stem, length - stem})) {
      const uint8_t bits = (uint8_t)strtol(text + stem, NULL, 10);
      *type = (lc_ptx_type){kFamilies[i].kind, bits, text[length - 2] == 'x' ? 2 : 1};
      return true;
    }
  }
  if (lists(" e4m3x2 e5m2x2 ", word)) {
    *type = (lc_ptx_type){text[1] == '4' ? LC_PTX_E4M3 : LC_PTX_E5M2, 8, 2};
  } else if (lc_ptx_is(word, "pred")) {
    *type = (lc_ptx_type){LC_PTX_PREDICATE, 1, 1};
  } else {
    return false;
  }
  return true;
}

static bool read_shape(lc_ptx_token word, lc_ptx_instruction *in) {
  char *at = (char *)word.text;
  int axis = 0;
  for (; axis < 3 && at < word.text + word.length && *at == "mnk"[axis]; axis++) {
    in->shape[axis] = (int16_t)(strtol(at + 1, &at, 10) & 0x3ff);
  }
  return axis >= 2 && at == word.text + word.length;
}

static bool read_class_member(const opcode *form, lc_ptx_token word, lc_ptx_instruction *in,
                              int *layouts) {
  const int space = lc_ptx_is(word, "shared::cta") ? LC_PTX_SHARED : POSITION(word, kSpaces);
  const int comparison = POSITION(word, kComparisons) > 0 ? POSITION(word, kComparisons)
                                                          : POSITION(word, kUnsignedComparisons);
  if (space > 0 && strstr(form->modifiers, "<space>")) {
    in->space = (uint8_t)space;
  } else if (comparison > 0 && strstr(form->modifiers, "<comparison>")) {
    in->comparison = (uint8_t)comparison;
  } else if (lists(" v2 v4 x1 x2 x4 ", word) && strstr(form->modifiers, "<vector>")) {
    in->vector = (uint8_t)(word.text[1] - '0');
  } else if (lists(" row col ", word) && strstr(form->modifiers, "<layout>") && *layouts < 2) {
    in->by_columns[(*layouts)++] = word.text[0] == 'c';
  } else {
    return (strstr(form->modifiers, "<hint>") && lists(kHints, word)) ||
           (strstr(form->modifiers, "<shape>") && read_shape(word, in));
  }
  return true;
}

static bool read_modifiers(const opcode *form, const char *at, const char *end,
                           lc_ptx_instruction *in) {
  for (int layouts = 0; at < end;) {
    const char *dot = memchr(at + 1, '.', end - at - 1);
    const lc_ptx_token word = {at + 1, (size_t)((dot ? dot : end) - at - 1)};
    lc_ptx_type type;
    at = word.text + word.length;
    if (lc_ptx_type_named(word.text, word.length, &type)) {
      if (in->type_count == form->type_count || !(type.kind & form->kinds)) {
        return false;
      }
      in->types[in->type_count++] = type;
    } else if (lists(form->modifiers, word)) {
      const int number = POSITION(word, kModifiers);
      in->modifiers |= number < 0 ? 0 : 1ULL << number;
    } else if (!read_class_member(form, word, in, &layouts)) {
      return false;
    }
  }
  return in->type_count == form->type_count;
}

bool lc_ptx_decode_opcode(const char *text, size_t length, lc_ptx_instruction *in) {
  for (size_t i = 0; length && i < sizeof kOpcodes / sizeof *kOpcodes; i++) {
    const opcode *form = &kOpcodes[i];
    const size_t stem = form->mnemonic[0] == text[0] ? strlen(form->mnemonic) : SIZE_MAX;
    if (stem > length || strncmp(text, form->mnemonic, stem) != 0 ||
        (stem < length && text[stem] != '.')) {
      continue;
    }
    lc_ptx_instruction tried = *in;
    if (read_modifiers(form, text + stem, text + length, &tried)) {
      *in = tried;
      in->operation = form->operation;
      in->takes_carry = form->operation <= LC_PTX_MAD && text[stem - 1] == 'c';
      in->space = form->operation == LC_PTX_COPY ? LC_PTX_SHARED : in->space;
      in->target = (int)i;  // Until lc_ptx_complete has used it.
      return true;
    }
  }
  return false;
}

static bool fits_operands(const char *letters, lc_ptx_instruction *in) {
  const lc_ptx_operand *operand = in->operands;
  for (int group = 0; group < in->group_count; group++, letters++) {
    letters += *letters == '?';
    const int most = !*letters ? 0 : *letters < 'a' ? UINT8_MAX : 1 + (*letters == 'p');
    if (in->groups[group] > most) {
      return false;
    }
    const bool is_written = strchr("dDp", *letters) != NULL;
    in->writes += is_written ? in->groups[group] : 0;
    for (int i = 0; i < in->groups[group]; i++, operand++) {
      if (operand->is_address != (*letters == 'a') ||
          (is_written && (operand->is_constant || operand->slot < LC_PTX_SPECIAL_COUNT))) {
        return false;
      }
    }
  }
  return !*letters || *letters == '?';
}

static bool is_whole_move(const lc_ptx_instruction *in) {
  const int parts = in->groups[0] * in->groups[1];
  const bool is_one_sided = in->groups[0] == 1 || in->groups[1] == 1;
  return parts == 1 ||
         (is_one_sided && (parts == 2 || parts == 4) && in->types[0].bits >= 8 * parts);
}

bool lc_ptx_complete(lc_ptx_instruction *in) {
  const opcode *form = &kOpcodes[in->target];
  in->target = 0;
  if (!fits_operands(form->operands, in)) {
    return false;
  }
  const bool combines = LC_PTX_HAS(in, and) || LC_PTX_HAS(in, or) || LC_PTX_HAS(in, xor);
  const bool fits_vector = in->vector * lc_ptx_type_bytes(in->types[0]) <= LC_PTX_WIDEST_ACCESS;
  switch (in->operation) {
    case LC_PTX_SETP:
    case LC_PTX_SET:
      return in->comparison && combines == (in->group_count == 4);
    case LC_PTX_CVT:
      return in->types[0].count == in->types[1].count * (in->group_count - 1);
    case LC_PTX_MOV:
      return is_whole_move(in);
    case LC_PTX_CVTA:
      return in->space != LC_PTX_GENERIC && in->space != LC_PTX_PARAMETER;
    case LC_PTX_LD:
      return in->groups[0] == in->vector && fits_vector &&
             !(in->space == LC_PTX_PARAMETER && in->operands[1].offset);
    case LC_PTX_ST:
      return in->groups[1] == in->vector && fits_vector && in->space != LC_PTX_PARAMETER;
    case LC_PTX_ATOM:
      return in->modifiers && LC_PTX_HAS(in, cas) == (in->group_count == 4) &&
             in->space != LC_PTX_PARAMETER;
    case LC_PTX_COPY:
      return in->operands[2].is_constant;
    case LC_PTX_WGMMA:
      return lc_ptx_is_known_warpgroup_product(in);
    default:
      return in->operation < LC_PTX_LDMATRIX || in->operation > LC_PTX_WGMMA ||
             lc_ptx_is_known_matrix(in);
  }
}
