#include "export/embedding.h"

#include <elf.h>
#include <inttypes.h>
#include <string.h>

#include "base/error.h"

// Code reaches its own data only within 2 GB. Weights are reached through pointers, and the linker
// puts their section last, so they stay out of the image.
static const char kWeights[] = ".lrodata";
// The functions of TVM's that the runtime has under their own names.
static const char kServed[] = "TVMFFIErrorSetRaisedFromCStr";

typedef struct elf_file {
  const char *bytes;
  size_t size;
  const char *path;
  const Elf64_Ehdr *header;
  const Elf64_Phdr *segments;
  const Elf64_Shdr *sections;
  const Elf64_Shdr *weights;  // NULL if they are not apart.
  lc_text *out;
} elf_file;

typedef struct symbol_table {
  const Elf64_Sym *items;
  size_t count;
  const Elf64_Shdr *names;
} symbol_table;

static bool holds(const elf_file *file, uint64_t offset, uint64_t count, size_t size) {
  return offset <= file->size && count <= (file->size - offset) / size;
}

// Empty unless it is a plain name, which means nothing to the assembler.
static const char *name_at(const elf_file *file, const Elf64_Shdr *names, uint64_t offset) {
  if (names->sh_type != SHT_STRTAB || offset >= names->sh_size) {
    return "";
  }
  const char *name = file->bytes + names->sh_offset + offset;
  const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
  return memchr(name, '\0', names->sh_size - offset) && !name[strspn(name, plain)] ? name : "";
}

static bool has_sound_tables(elf_file *file) {
  const Elf64_Ehdr *header = file->header;
  if (!holds(file, header->e_phoff, header->e_phnum, sizeof(Elf64_Phdr)) ||
      !holds(file, header->e_shoff, header->e_shnum, sizeof(Elf64_Shdr)) ||
      (header->e_phoff | header->e_shoff) % sizeof(uint64_t) ||
      header->e_shstrndx >= header->e_shnum) {
    return false;
  }
  file->segments = (const Elf64_Phdr *)(file->bytes + header->e_phoff);
  file->sections = (const Elf64_Shdr *)(file->bytes + header->e_shoff);
  bool is_sound = true;
  for (int i = 0; i < header->e_phnum; i++) {
    is_sound &= holds(file, file->segments[i].p_offset, file->segments[i].p_filesz, 1);
  }
  for (int i = 0; i < header->e_shnum; i++) {
    const Elf64_Shdr *each = &file->sections[i];
    const bool is_table = each->sh_type == SHT_DYNSYM || each->sh_type == SHT_RELA;
    is_sound &= each->sh_type == SHT_NOBITS || holds(file, each->sh_offset, each->sh_size, 1);
    is_sound &= !is_table || (each->sh_link < header->e_shnum && each->sh_offset % 8 == 0);
  }
  return is_sound;
}

static void find_weights(elf_file *file) {
  const Elf64_Shdr *last = NULL;
  for (int i = 0; i < file->header->e_shnum; i++) {
    const Elf64_Shdr *each = &file->sections[i];
    last = (each->sh_flags & SHF_ALLOC) && (!last || each->sh_addr >= last->sh_addr) ? each : last;
  }
  const Elf64_Shdr *names = &file->sections[file->header->e_shstrndx];
  file->weights = last && !strcmp(name_at(file, names, last->sh_name), kWeights) ? last : NULL;
}

static bool is_among_weights(const elf_file *file, uint64_t address) {
  return file->weights && address >= file->weights->sh_addr;
}

static symbol_table symbols_in(const elf_file *file, const Elf64_Shdr *section) {
  if (section->sh_type != SHT_DYNSYM) {
    return (symbol_table){0};
  }
  return (symbol_table){(const Elf64_Sym *)(file->bytes + section->sh_offset),
                        section->sh_size / sizeof(Elf64_Sym), &file->sections[section->sh_link]};
}

static void include_bytes(const elf_file *file, uint64_t offset, uint64_t count) {
  if (!count) {  // The assembler would take that for all the rest.
    return;
  }
  lc_text_add(file->out, ".incbin \"");
  for (const char *each = file->path; *each; each++) {
    lc_text_add(file->out, "\\%03o", (unsigned char)*each);
  }
  lc_text_add(file->out, "\", %" PRIu64 ", %" PRIu64 "\n", offset, count);
}

static void add_address(const elf_file *file, uint64_t address) {
  const Elf64_Shdr *weights = is_among_weights(file, address) ? file->weights : NULL;
  lc_text_add(file->out, ".quad %s + %" PRIu64 "\n", weights ? ".Lweights" : ".Limage",
              address - (weights ? weights->sh_addr : 0));
}

// `data` gets the range that is writable.
static lc_status add_segments(const elf_file *file, uint64_t data[2], lc_error *error) {
  uint64_t page = 1;
  uint64_t end = 0;
  for (int i = 0; i < file->header->e_phnum; i++) {
    page = file->segments[i].p_align > page ? file->segments[i].p_align : page;
  }
  lc_text_add(file->out, ".pushsection .loopcast,\"ax\",%%progbits\n");
  lc_text_add(file->out, ".balign %" PRIu64 "\n.Limage:\n", page);
  for (int i = 0; i < file->header->e_phnum; i++) {
    const Elf64_Phdr *each = &file->segments[i];
    if (each->p_type == PT_TLS) {
      return LC_FAIL(error, LC_INVALID, "it has thread-local data");
    }
    if (each->p_type != PT_LOAD || is_among_weights(file, each->p_vaddr)) {
      continue;
    }
    const bool is_data = each->p_flags & PF_W;
    if (each->p_vaddr < end || each->p_memsz < each->p_filesz || (data[1] && !is_data)) {
      return LC_FAIL(error, LC_INVALID, "its segments are in an unexpected order");
    }
    lc_text_add(file->out, ".org .Limage + %" PRIu64 "\n", each->p_vaddr);
    const uint64_t room = file->weights ? file->weights->sh_addr - each->p_vaddr : UINT64_MAX;
    include_bytes(file, each->p_offset, each->p_filesz < room ? each->p_filesz : room);
    end = each->p_vaddr + (each->p_memsz < room ? each->p_memsz : room);
    data[0] = is_data && !data[1] ? each->p_vaddr : data[0];
    data[1] = is_data ? end : data[1];
  }
  // The last page of its data is its own too.
  lc_text_add(file->out, ".org .Limage + %" PRIu64 "\n", (end + page - 1) / page * page);
  lc_text_add(file->out, ".popsection\n");
  if (file->weights) {
    lc_text_add(file->out, ".pushsection %s,\"a\",%%progbits\n.balign 64\n.Lweights:\n", kWeights);
    include_bytes(file, file->weights->sh_offset, file->weights->sh_size);
    lc_text_add(file->out, ".popsection\n");
  }
  return data[1] ? LC_OK : LC_FAIL(error, LC_INVALID, "it has no data");
}

static lc_status add_slot(const elf_file *file, const Elf64_Rela *slot, symbol_table symbols,
                          lc_error *error) {
  const bool is_x86 = file->header->e_machine == EM_X86_64;
  const uint32_t kind = ELF64_R_TYPE(slot->r_info);
  const size_t number = ELF64_R_SYM(slot->r_info);
  if (kind == 0) {
    return LC_OK;
  }
  add_address(file, slot->r_offset);
  if (kind == (is_x86 ? R_X86_64_RELATIVE : R_AARCH64_RELATIVE)) {
    add_address(file, (uint64_t)slot->r_addend);
    return LC_OK;
  }
  const bool is_address =
      is_x86 ? kind == R_X86_64_64 || kind == R_X86_64_GLOB_DAT || kind == R_X86_64_JUMP_SLOT
             : kind == R_AARCH64_ABS64 || kind == R_AARCH64_GLOB_DAT || kind == R_AARCH64_JUMP_SLOT;
  if (!is_address || number >= symbols.count ||
      ELF64_ST_TYPE(symbols.items[number].st_info) == STT_GNU_IFUNC) {
    return LC_FAIL(error, LC_INVALID, "it has a relocation of the kind %" PRIu32, kind);
  }
  const Elf64_Sym *symbol = &symbols.items[number];
  const char *name = name_at(file, symbols.names, symbol->st_name);
  if (symbol->st_shndx != SHN_UNDEF) {
    add_address(file, symbol->st_value + (uint64_t)slot->r_addend);
  } else if (ELF64_ST_BIND(symbol->st_info) == STB_WEAK) {
    lc_text_add(file->out, ".quad 0\n");
  } else if (!*name || (!strncmp(name, "TVM", 3) && strncmp(name, kServed, strlen(kServed)) != 0)) {
    return LC_FAIL(error, LC_INVALID, "it calls %s, which only TVM's runtime has", name);
  } else {
    lc_text_add(file->out, ".quad %s + %" PRId64 "\n", name, slot->r_addend);
  }
  return LC_OK;
}

static lc_status add_slots(const elf_file *file, const uint64_t data[2], lc_error *error) {
  enum { kPackedRelocations = 19 };  // SHT_RELR, which older headers lack.
  for (int i = 0; i < file->header->e_shnum; i++) {
    const Elf64_Shdr *each = &file->sections[i];
    if (each->sh_type == SHT_REL || each->sh_type == kPackedRelocations) {
      return LC_FAIL(error, LC_INVALID, "its relocations are packed");
    }
    if (each->sh_type != SHT_RELA || !(each->sh_flags & SHF_ALLOC)) {
      continue;
    }
    const Elf64_Rela *slots = (const Elf64_Rela *)(file->bytes + each->sh_offset);
    for (size_t j = 0; j < each->sh_size / sizeof *slots; j++) {
      if (slots[j].r_info && (slots[j].r_offset < data[0] || slots[j].r_offset >= data[1])) {
        return LC_FAIL(error, LC_INVALID, "it has a relocation outside its data");
      }
      LC_TRY(add_slot(file, &slots[j], symbols_in(file, &file->sections[each->sh_link]), error));
    }
  }
  return LC_OK;
}

// Kernels also get local names, for profilers and debuggers.
static void add_symbols(const elf_file *file, symbol_table symbols) {
  for (size_t i = 0; i < symbols.count; i++) {
    const Elf64_Sym *each = &symbols.items[i];
    const char *name = name_at(file, symbols.names, each->st_name);
    if (each->st_shndx == SHN_UNDEF || !*name) {
      continue;
    }
    lc_text_add(file->out, ".pushsection .rodata\n.Lname%zu: .asciz \"%s\"\n", i, name);
    lc_text_add(file->out, ".popsection\n.quad .Lname%zu\n", i);
    add_address(file, each->st_value);
    if (ELF64_ST_TYPE(each->st_info) == STT_FUNC) {
      lc_text_add(file->out, ".set tuned.%s, .Limage + %" PRIu64 "\n", name, each->st_value);
      lc_text_add(file->out, ".type tuned.%s, %%function\n", name);
    }
  }
}

static lc_status add_tables(const elf_file *file, const uint64_t data[2], lc_error *error) {
  Elf64_Shdr constructors = {0};
  lc_text_add(file->out, ".pushsection .data.rel.ro,\"aw\",%%progbits\n.balign 8\n.Lslots:\n");
  LC_TRY(add_slots(file, data, error));
  lc_text_add(file->out, ".Lsymbols:\n");
  for (int i = 0; i < file->header->e_shnum; i++) {
    add_symbols(file, symbols_in(file, &file->sections[i]));
    constructors = file->sections[i].sh_type == SHT_INIT_ARRAY ? file->sections[i] : constructors;
  }
  lc_text_add(file->out, "lc_embedded_image:\n");
  lc_text_add(file->out, ".quad .Limage + %" PRIu64 ", .Limage + %" PRIu64 "\n", data[0], data[1]);
  lc_text_add(file->out, ".quad .Lslots, .Lsymbols, .Lsymbols, lc_embedded_image\n");
  add_address(file, constructors.sh_addr);
  add_address(file, constructors.sh_addr + constructors.sh_size);
  lc_text_add(file->out, ".popsection\n");
  return LC_OK;
}

lc_status lc_embed_library(const void *library, size_t bytes, const char *path, lc_text *assembly,
                           lc_error *error) {
  elf_file file = {.bytes = library, .size = bytes, .path = path, .header = library};
  file.out = assembly;
  const Elf64_Ehdr *header = file.header;
  if (bytes < sizeof *header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
      header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB ||
      header->e_type != ET_DYN ||
      (header->e_machine != EM_X86_64 && header->e_machine != EM_AARCH64)) {
    return LC_FAIL(error, LC_INVALID, "it is no shared library for x86-64 or aarch64");
  }
  if (!has_sound_tables(&file)) {
    return LC_FAIL(error, LC_INVALID, "it is cut short or damaged");
  }
  find_weights(&file);
  uint64_t data[2] = {0};
  LC_TRY(add_segments(&file, data, error));
  LC_TRY(add_tables(&file, data, error));
  return assembly->failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}
