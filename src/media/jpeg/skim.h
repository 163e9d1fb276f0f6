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

  // For each Huffman table. The low half is for several symbols, and the high half for one.
  uint32_t of[4][1 << HuffmanTable::kQuickBits];
};

DARTER_JPEG_CODE uint32_t stride_of(const Symbol& symbol, bool is_dc) {
  return (is_dc ? 1 : symbol.advance(0)) << 8 | (symbol.length + symbol.size);
}

DARTER_JPEG_CODE void fill_strides(Strides& strides, const HuffmanTables& tables, uint32_t index) {
  constexpr int kBits = HuffmanTable::kQuickBits;
  const uint32_t window = index << (32 - kBits);
  for (int table = 0; table < 4; ++table) {
    const bool is_dc = table < 2;
    const Symbol first = symbol_at(window, tables.of[table]);
    const uint32_t one = first.length <= kBits ? stride_of(first, is_dc) : 0;
    uint32_t several = one;
    while (!is_dc && one != 0 && several % 256 < kBits && several / 256 <= kCoefficients - Strides::kRoomy) {
      const Symbol symbol = symbol_at(window << several % 256, tables.of[table]);
      if (several % 256 + symbol.length > kBits) break;
      several += stride_of(symbol, false);
    }
    strides.of[table][index] = one << 16 | several;
  }
}

// The first block that starts at the bit `end` or later. A branch takes longer than a lookup does, so it
// takes several steps with none. They stand still at the end of the block or of their 64 bits, and at a long
// code.
DARTER_JPEG_CODE Place skim(const Scan& scan, const HuffmanTables& tables, const Strides& strides,
                            Place place, uint32_t end) {
  constexpr int kSteps = 5, kBits = HuffmanTable::kQuickBits;
  // The strides are added up from here, so that one of these bits says when to stand still.
  constexpr uint32_t kStart = 127 - (64 - kBits), kSpent = (3 * kCoefficients) << 8 | 128;
  constexpr uint32_t kCrowded = Strides::kRoomy << 8;
  const uint32_t dc_tables = scan.dc_tables, ac_tables = scan.ac_tables, mcu_blocks = scan.mcu_blocks;
  uint32_t bit = place / 16, slot = place % 16, position = 0;
  while (position > 0 || bit < end) {
    const BitReader reader(scan.words(), bit);
    uint32_t window = reader.window(), behind = reader.second_window();
    const uint32_t ac = ac_tables >> 2 * slot & 3, first = position == 0 ? dc_tables >> 2 * slot & 3 : ac;
    const uint32_t start = position << 8 | kStart;
    uint32_t sum = start;
    DARTER_JPEG_UNROLL(kSteps)
    for (int step = 0; step < kSteps; ++step) {
      const uint64_t entry = strides.of[step == 0 ? first : ac][window >> (32 - kBits)];
      const bool stands = step > 0 && ((sum & kSpent) != 0 || sum == start);
      // One shift picks the half. What it leaves above 16 bits is ignored.
      const auto stride = static_cast<uint32_t>(entry >> (stands                         ? 32
                                                          : (sum & kCrowded) == kCrowded ? 16
                                                                                         : 0));
      window = bits_at(window, behind, stride);
      behind = bits_at(behind, 0, stride);
      sum += stride;
    }
    if (sum == start) sum += stride_of(symbol_at(window, tables.of[first]), position == 0);
    bit += sum % 256 - kStart;
    position = sum / 256 % 256 < kCoefficients ? sum / 256 % 256 : 0;
    if (position == 0) slot = slot + 1 == mcu_blocks ? 0 : slot + 1;
  }
  return bit * 16 + slot;
}

}  // namespace darter::media::jpeg
