// Reads the symbols of a scan.
#pragma once

#include "media/jpeg/scan.h"

namespace darter::media::jpeg {

// The 32 bits that lie `shift` % 32 bits into two words.
DARTER_JPEG_CODE uint32_t bits_at(uint32_t first, uint32_t second, uint32_t shift) {
#ifdef __CUDA_ARCH__
  return __funnelshift_l(second, first, shift);
#else
  return static_cast<uint32_t>((uint64_t{first} << 32 | second) << shift % 32 >> 32);
#endif
}

// It loads a word ahead, so that no symbol waits for memory.
class BitReader {
 public:
  DARTER_JPEG_CODE BitReader(const uint32_t* words, uint32_t bit)
      : words_(words),
        bit_(bit),
        high_(swap(load(bit / 32))),
        low_(swap(load(bit / 32 + 1))),
        ahead_(load(bit / 32 + 2)) {}

  DARTER_JPEG_CODE uint32_t position() const { return bit_; }
  // The next 32 bits, and the 32 after those.
  DARTER_JPEG_CODE uint32_t window() const { return bits_at(high_, low_, bit_); }
  DARTER_JPEG_CODE uint32_t second_window() const { return bits_at(low_, swap(ahead_), bit_); }
  // Fewer than 32.
  DARTER_JPEG_CODE void skip(uint32_t bits) {
    const bool leaves_word = ((bit_ + bits) ^ bit_) & 32;
    bit_ += bits;
    high_ = leaves_word ? low_ : high_;
    low_ = leaves_word ? swap(ahead_) : low_;
    ahead_ = load(bit_ / 32 + 2);
  }

 private:
#ifdef __CUDA_ARCH__
  __device__ uint32_t load(uint32_t index) const { return __ldg(words_ + index); }
  __device__ static uint32_t swap(uint32_t word) { return __byte_perm(word, 0, 0x0123); }
#else
  DARTER_JPEG_CODE uint32_t load(uint32_t index) const { return words_[index]; }
  DARTER_JPEG_CODE static uint32_t swap(uint32_t word) { return __builtin_bswap32(word); }
#endif

  const uint32_t* words_;
  uint32_t bit_, high_, low_, ahead_;
};

// A code with the bits that follow it.
struct Symbol {
  int length, run, size, value;
  bool valid;

  // For an AC coefficient: the zigzag position after it, given the one before.
  DARTER_JPEG_CODE int advance(int position) const {
    return size > 0 || run == 15 ? position + run + 1 : kCoefficients;
  }
};

// The symbol at the start of 32 bits.
DARTER_JPEG_CODE Symbol symbol_at(uint32_t window, const HuffmanTable& table) {
  int entry = table.quick[window >> (32 - HuffmanTable::kQuickBits)];
  if (entry == 0) {
    // The limits are all read at once, since a whole warp waits for any lane that meets a long code.
    int length = HuffmanTable::kQuickBits + 1;
    DARTER_JPEG_UNROLL(kLongestCode)
    for (int shorter = HuffmanTable::kQuickBits + 1; shorter < kLongestCode; ++shorter)
      length += static_cast<int32_t>(window >> (32 - shorter)) >= table.limits[shorter] ? 1 : 0;
    const auto code = static_cast<int32_t>(window >> (32 - length));
    if (code < table.limits[length]) entry = length << 8 | table.symbols[code + table.offsets[length]];
  }
  const int length = entry == 0 ? kLongestCode : entry >> 8, size = entry & 15;
  const uint32_t rest = window << length;
  const auto magnitude = static_cast<int>(rest >> 1 >> (31 - size));
  return {length, entry >> 4 & 15, size, rest >> 31 ? magnitude : magnitude + 1 - (1 << size), entry != 0};
}

DARTER_JPEG_CODE Symbol read_symbol(BitReader& reader, const HuffmanTable& table) {
  const Symbol symbol = symbol_at(reader.window(), table);
  reader.skip(symbol.length + symbol.size);
  return symbol;
}

}  // namespace darter::media::jpeg
