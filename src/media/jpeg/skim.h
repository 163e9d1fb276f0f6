// Passes over blocks without decoding them. A picture waits for the one thread that takes longest to fall
// into step, so the time of a step, from one lookup to the next, is what counts here.
#pragma once

#include "media/jpeg/huffman.h"

namespace darter::media::jpeg {

// Where a block starts: the bit times 16, plus the block's place in its MCU.
using Place = uint32_t;

// By the next bits: how many coefficients a step passes, times 256, plus how many bits. It is zero for a code
// that is longer than the index.
struct Strides {
  // Before this position, a step may take several symbols, since the block cannot fill up among them.
  static constexpr int kRoomy = 48;

  // One symbol of each of the four Huffman tables, and then several of the last two.
  uint16_t of[6][1 << HuffmanTable::kQuickBits];
};

DARTER_JPEG_CODE uint32_t stride_of(const Symbol& symbol, bool is_dc) {
  return (is_dc ? 1 : symbol.advance(0)) << 8 | (symbol.length + symbol.size);
}

DARTER_JPEG_CODE void fill_strides(Strides& strides, const HuffmanTables& tables, uint32_t index) {
  constexpr int kBits = HuffmanTable::kQuickBits;
  const uint32_t window = index << (32 - kBits);
  for (int table = 0; table < 4; ++table) {
    const Symbol first = symbol_at(window, tables.of[table]);
    strides.of[table][index] = first.length <= kBits ? stride_of(first, table < 2) : 0;
  }
  for (int table = 2; table < 4; ++table) {
    uint32_t stride = 0;
    while (stride % 256 < kBits && stride / 256 <= kCoefficients - Strides::kRoomy) {
      const Symbol symbol = symbol_at(window << stride % 256, tables.of[table]);
      if (stride % 256 + symbol.length > kBits) break;
      stride += stride_of(symbol, false);
    }
    strides.of[table + 2][index] = stride;
  }
}

// The first block that starts at the bit `end` or later.
DARTER_JPEG_CODE Place skim(const Scan& scan, const HuffmanTables& tables, const Strides& strides,
                            Place place, uint32_t end) {
  if (place / 16 >= end) return place;
  const uint32_t dc_tables = scan.dc_tables, ac_tables = scan.ac_tables, mcu_blocks = scan.mcu_blocks;
  BitReader reader(scan.words(), place / 16);
  uint32_t slot = place % 16, position = 0, table = dc_tables >> 2 * slot & 3;
  while (true) {
    const uint32_t window = reader.window();
    uint32_t stride = strides.of[table][window >> (32 - HuffmanTable::kQuickBits)];
    const uint32_t ac = ac_tables >> 2 * slot & 3, next_slot = slot + 1 == mcu_blocks ? 0 : slot + 1;
    const uint32_t next_dc = dc_tables >> 2 * next_slot & 3;
    if (stride == 0)
      stride = stride_of(symbol_at(window, tables.of[position == 0 ? table : ac]), position == 0);
    reader.skip(stride % 256);
    position += stride / 256;
    const bool ends = position >= kCoefficients;
    if (ends && reader.position() >= end) return reader.position() * 16 + next_slot;
    table = ends ? next_dc : position < Strides::kRoomy ? ac + 2 : ac;
    position = ends ? 0 : position;
    slot = ends ? next_slot : slot;
  }
}

}  // namespace darter::media::jpeg
