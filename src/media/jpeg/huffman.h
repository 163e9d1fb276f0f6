// Finds where each block of a scan starts, with many threads.
//
// The data is cut into pieces, one for each thread. A thread guesses that an MCU starts with its piece, and
// decodes up to the first block that starts in the next one. A Huffman decoder soon falls into step whatever
// its start, so most threads end at a true block. In each further round a thread starts where the one before
// it ended, until no end moves. Sums over the pieces then give each its first block and its DC predictions
// (Klein and Wiseman, 2003; Weissenberger and Schmidt, 2021). Restart intervals need no guessing.
#pragma once

#include "media/jpeg/scan.h"

namespace darter::media::jpeg {

class BitReader {
 public:
  DARTER_JPEG_CODE BitReader(const uint32_t* words, uint32_t bit)
      : words_(words), bit_(bit), high_(load(bit / 32)), low_(load(bit / 32 + 1)) {}

  DARTER_JPEG_CODE uint32_t position() const { return bit_; }
  // The next 32 bits.
  DARTER_JPEG_CODE uint32_t window() const {
    return static_cast<uint32_t>((uint64_t{high_} << 32 | low_) << bit_ % 32 >> 32);
  }
  // Fewer than 32.
  DARTER_JPEG_CODE void skip(uint32_t bits) {
    const bool leaves_word = bit_ % 32 + bits >= 32;
    bit_ += bits;
    if (!leaves_word) return;
    high_ = low_;
    low_ = load(bit_ / 32 + 1);
  }

 private:
  DARTER_JPEG_CODE uint32_t load(uint32_t index) const {
#ifdef __CUDA_ARCH__
    return __byte_perm(__ldg(words_ + index), 0, 0x0123);
#else
    return __builtin_bswap32(words_[index]);
#endif
  }

  const uint32_t* words_;
  uint32_t bit_, high_, low_;
};

// A code with the bits that follow it.
struct Symbol {
  int run, size, value;
  bool valid;

  // For an AC coefficient: the zigzag position after it, given the one before.
  DARTER_JPEG_CODE int advance(int position) const {
    return size > 0 || run == 15 ? position + run + 1 : kCoefficients;
  }
};

DARTER_JPEG_CODE Symbol read_symbol(BitReader& reader, const HuffmanTable& table) {
  const uint32_t window = reader.window();
  int entry = table.quick[window >> (32 - HuffmanTable::kQuickBits)];
  for (int length = HuffmanTable::kQuickBits + 1; entry == 0 && length <= kLongestCode; ++length) {
    const auto code = static_cast<int32_t>(window >> (32 - length));
    if (code < table.limits[length]) entry = length << 8 | table.symbols[code + table.offsets[length]];
  }
  const int length = entry == 0 ? kLongestCode : entry >> 8, size = entry & 15;
  const uint32_t rest = window << length;
  const auto magnitude = static_cast<int>(rest >> 1 >> (31 - size));
  reader.skip(length + size);
  return {entry >> 4 & 15, size, rest >> 31 ? magnitude : magnitude + 1 - (1 << size), entry != 0};
}

// The blocks so far, and each component's sum of DC differences, which wraps around.
struct Tally {
  uint32_t blocks, luma, blue, red;
};

// Where a block starts: the bit times 16, plus the block's place in its MCU.
using Place = uint32_t;

// Decodes the blocks that start before the bit `end`. With kRecord it notes them in the job, and stops after
// `most_blocks`. One loop over symbols keeps a warp's threads together, which one over blocks would not.
template <bool kRecord>
DARTER_JPEG_CODE Place walk(const Job& job, const HuffmanTables& tables, Place place, uint32_t end,
                            Tally& tally, uint32_t most_blocks = 0) {
  const Scan& scan = *job.scan;
  const uint32_t dc_tables = scan.dc_tables, ac_tables = scan.ac_tables;
  const uint32_t luma_blocks = scan.luma_blocks, mcu_blocks = scan.mcu_blocks;
  BitReader reader(scan.words(), place / 16);
  uint32_t slot = place % 16;
  bool sound = true;
  for (int position = 0;
       position > 0 || (reader.position() < end && (!kRecord || tally.blocks < most_blocks));) {
    const Symbol symbol =
        read_symbol(reader, tables.of[(position == 0 ? dc_tables : ac_tables) >> 2 * slot & 3]);
    const uint32_t difference = position == 0 ? symbol.value : 0;
    tally.luma += slot < luma_blocks ? difference : 0;
    tally.blue += slot == luma_blocks ? difference : 0;
    tally.red += slot > luma_blocks ? difference : 0;
    if (kRecord && position == 0) {
      const uint32_t dc = slot < luma_blocks ? tally.luma : slot == luma_blocks ? tally.blue : tally.red;
      job.starts[tally.blocks] = {reader.position(), static_cast<int32_t>(dc)};
    }
    position = position == 0 ? 1 : symbol.advance(position);
    sound &= symbol.valid && position <= kCoefficients;
    if (position < kCoefficients) continue;
    position = 0;
    slot = slot + 1 == mcu_blocks ? 0 : slot + 1;
    ++tally.blocks;
  }
  if (kRecord && !sound) job.outcome->damaged = true;
  return reader.position() * 16 + slot;
}

constexpr uint32_t kIndexThreads = 1024;

// What those threads share.
struct Pieces {
  Place starts[kIndexThreads], ends[kIndexThreads];
  Tally tallies[kIndexThreads];
};

// `any(count, step)` runs step(0) to step(count - 1) side by side, waits for them, and says if one gave true.
template <class Any>
DARTER_JPEG_CODE void index_intervals(const Job& job, const HuffmanTables& tables, Any any) {
  const Scan& scan = *job.scan;
  const bool failed = any(kIndexThreads, [&](uint32_t thread) {
    const uint32_t* starts = scan.words() + scan.interval_starts;
    for (uint32_t i = thread; i < scan.intervals; i += kIndexThreads) {
      Tally tally{i * scan.interval_blocks};
      const uint32_t last = i + 1 == scan.intervals ? scan.blocks : tally.blocks + scan.interval_blocks;
      const uint32_t bit = walk<true>(job, tables, starts[i] * 16, starts[i + 1], tally, last) / 16;
      if (tally.blocks < last || bit > starts[i + 1] || (last < scan.blocks && bit + 8 <= starts[i + 1]))
        return true;
    }
    return false;
  });
  any(1, [&](uint32_t /*thread*/) { return job.outcome->complete = !failed; });
}

template <class Any>
DARTER_JPEG_CODE void index_blocks(const Job& job, const HuffmanTables& tables, Pieces& pieces, Any any) {
  // Some data never falls into step, and is left to the CPU once the rounds have covered this much.
  constexpr uint32_t kShortestPiece = 1024, kLongestChase = 1 << 18, kFewestRounds = 8;
  const Scan& scan = *job.scan;
  if (scan.intervals > 0) return index_intervals(job, tables, any);
  const uint32_t share = scan.bits / kIndexThreads + 1,
                 length = share > kShortestPiece ? share : kShortestPiece;
  const uint32_t count = (scan.bits + length - 1) / length;
  const auto end_of = [&](uint32_t piece) { return piece + 1 == count ? scan.bits : (piece + 1) * length; };

  constexpr uint32_t kStale = UINT32_MAX;  // In place of the number of blocks.
  const auto decode = [&](uint32_t piece) {
    if (pieces.tallies[piece].blocks != kStale) return false;
    Tally tally{};
    pieces.ends[piece] = walk<false>(job, tables, pieces.starts[piece], end_of(piece), tally);
    pieces.tallies[piece] = tally;
    return false;
  };
  const auto follow = [&](uint32_t piece) {
    if (piece == 0 || pieces.starts[piece] == pieces.ends[piece - 1]) return false;
    pieces.starts[piece] = pieces.ends[piece - 1];
    pieces.tallies[piece].blocks = kStale;
    return true;
  };
  any(count, [&](uint32_t piece) {
    pieces.starts[piece] = piece * length * 16;
    pieces.tallies[piece].blocks = kStale;
    return false;
  });
  uint32_t rounds_left = kFewestRounds + kLongestChase / length;
  do {
    if (rounds_left-- == 0) return;
    any(count, decode);
  } while (any(count, follow));

  any(1, [&](uint32_t /*thread*/) {
    Tally sum{};
    for (uint32_t piece = 0; piece < count; ++piece) {
      const Tally own = pieces.tallies[piece];
      pieces.tallies[piece] = sum;
      sum = {sum.blocks + own.blocks, sum.luma + own.luma, sum.blue + own.blue, sum.red + own.red};
    }
    return false;
  });
  any(count, [&](uint32_t piece) {
    Tally tally = pieces.tallies[piece];
    if (tally.blocks >= scan.blocks) return false;
    const uint32_t bit =
        walk<true>(job, tables, pieces.starts[piece], end_of(piece), tally, scan.blocks) / 16;
    if (tally.blocks == scan.blocks && bit <= scan.bits) job.outcome->complete = true;
    return false;
  });
}

}  // namespace darter::media::jpeg
