// Version 1 of Muster's WebAssembly ABI, for a guest in one C file without a libc.

#ifndef MUSTER_H
#define MUSTER_H

#include <stdint.h>

#define MUSTER_EXPORT(name) __attribute__((export_name(#name)))

enum { MUSTER_BATCH = 256, MUSTER_MAX_SCORE = 100, MUSTER_PAGE = 65536 };

// `bytes` is null if it is absent.
struct muster_value {
  const uint8_t *bytes;
  uint32_t length;
};

struct muster_placement {
  uint32_t scheduled, proposed, left_out, room_left;
};

#define MUSTER_ABSENT ((struct muster_value){0, 0})
#define MUSTER_TEXT(literal) ((struct muster_value){(const uint8_t *)(literal), sizeof(literal) - 1})

static inline uint32_t muster_take_number(const uint8_t **in) {
  uint32_t number = 0;
  __builtin_memcpy(&number, *in, sizeof number);
  *in += sizeof number;
  return number;
}

static inline struct muster_value muster_take(const uint8_t **in) {
  const uint32_t length = muster_take_number(in);
  if (length == UINT32_MAX) {
    return MUSTER_ABSENT;
  }
  *in += length;
  return (struct muster_value){*in - length, length};
}

static inline struct muster_placement muster_take_placement(const uint8_t **in) {
  struct muster_placement placement;
  __builtin_memcpy(&placement, *in, sizeof placement);
  *in += sizeof placement;
  return placement;
}

static inline void muster_put_number(uint8_t **out, uint32_t number) {
  __builtin_memcpy(*out, &number, sizeof number);
  *out += sizeof number;
}

static inline void muster_put(uint8_t **out, struct muster_value value) {
  muster_put_number(out, value.bytes ? value.length : UINT32_MAX);
  for (uint32_t at = 0; at < value.length; at++) {
    *(*out)++ = value.bytes[at];
  }
}

MUSTER_EXPORT(muster_abi) uint32_t muster_abi(void) { return 1; }

// The input goes in pages of its own, after those that the guest started with.
MUSTER_EXPORT(muster_buffer) uintptr_t muster_buffer(uint32_t bytes) {
  static uintptr_t first_page;
  const uintptr_t pages = __builtin_wasm_memory_size(0);
  first_page = first_page ? first_page : pages;
  const uintptr_t needed = first_page + bytes / MUSTER_PAGE + 1;
  if (needed > pages) {
    __builtin_wasm_memory_grow(0, needed - pages);
  }
  return first_page * MUSTER_PAGE;
}

#endif
