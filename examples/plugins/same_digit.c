// A pod whose name ends in a digit prefers the nodes whose names end in the same, and stays off spares.
//
// clang --target=wasm32 -O2 -nostdlib -mbulk-memory -Wl,--no-entry -o same_digit.wasm same_digit.c

#include "muster.h"

enum { SPARE_LENGTH = 5, LONGEST_REFUSAL = 32 };

static uint8_t answer[MUSTER_BATCH * LONGEST_REFUSAL];

static uint8_t last(struct muster_value value) {
  return value.length == 0 ? 0 : value.bytes[value.length - 1];
}

static int is_spare(struct muster_value name) {
  uint32_t same = 0;
  while (same < SPARE_LENGTH && same < name.length && name.bytes[same] == (uint8_t)"spare"[same]) {
    same++;
  }
  return same == SPARE_LENGTH;
}

MUSTER_EXPORT(muster_reads) const uint8_t *muster_reads(void) {
  uint8_t *out = answer;
  muster_put(&out, MUSTER_TEXT("pod.name node.name"));
  return answer;
}

MUSTER_EXPORT(muster_classify) const uint8_t *muster_classify(const uint8_t *in, uint32_t one) {
  (void)one;
  uint8_t *out = answer;
  const uint8_t digit = last(muster_take(&in));
  const struct muster_value class = {&digit, 1};
  muster_put(&out, digit >= '0' && digit <= '9' ? class : MUSTER_ABSENT);
  return answer;
}

MUSTER_EXPORT(muster_filter) const uint8_t *muster_filter(const uint8_t *in, uint32_t nodes) {
  uint8_t *out = answer;
  muster_take(&in);
  while (nodes-- > 0) {
    muster_put(&out, is_spare(muster_take(&in)) ? MUSTER_TEXT("node(s) were spares") : MUSTER_ABSENT);
  }
  return answer;
}

MUSTER_EXPORT(muster_score) const uint8_t *muster_score(const uint8_t *in, uint32_t nodes) {
  uint8_t *out = answer;
  const uint8_t digit = last(muster_take(&in));
  while (nodes-- > 0) {
    muster_put_number(&out, last(muster_take(&in)) == digit ? MUSTER_MAX_SCORE : 0);
  }
  return answer;
}

// The share of the members that get such a node.
MUSTER_EXPORT(muster_score_placement) uint32_t muster_score_placement(const uint8_t *in, uint32_t nodes) {
  const uint8_t digit = last(muster_take(&in));
  const struct muster_placement placement = muster_take_placement(&in);
  uint32_t matching = 0;
  while (nodes-- > 0) {
    const uint32_t members = muster_take_number(&in);
    matching += last(muster_take(&in)) == digit ? members : 0;
  }
  return placement.proposed == 0 ? 0 : MUSTER_MAX_SCORE * matching / placement.proposed;
}
