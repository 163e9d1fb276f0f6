// Finds where each block of a scan starts, with many threads.
//
// The data is cut into pieces. A thread guesses that a block starts with its piece, and skims up to the first
// one that starts in the next. A Huffman decoder soon falls into step whatever its start, and in each further
// round a thread starts where the one before it ended (Klein and Wiseman, 2003; Weissenberger and Schmidt,
// 2021). Sums over the pieces then give each its first block and its DC predictions. Restart intervals need
// no guessing.
#pragma once

#include "media/jpeg/skim.h"

namespace darter::media::jpeg {

// The blocks so far, and each component's sum of DC differences, which wraps around.
struct Tally {
  uint32_t blocks, luma, blue, red;
};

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
  Place starts[kIndexThreads];
  union {
    struct {
      Strides strides;
      Place ends[kIndexThreads];
      bool moved[kIndexThreads];
    } search;
    Tally tallies[kIndexThreads];  // Once every start is known.
  };
};

struct Cuts {
  static constexpr uint32_t kShortest = 768;
  uint32_t bits, length, count;

  DARTER_JPEG_CODE explicit Cuts(const Scan& scan)
      : bits(scan.bits),
        length(bits / kIndexThreads < kShortest ? kShortest : bits / kIndexThreads + 1),
        count((bits + length - 1) / length) {}
  DARTER_JPEG_CODE uint32_t end_of(uint32_t piece) const {
    return piece + 1 == count ? bits : (piece + 1) * length;
  }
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

// Some data never falls into step, and is left to the CPU once the rounds have covered enough of it.
template <class Any>
DARTER_JPEG_CODE bool find_starts(const Scan& scan, const HuffmanTables& tables, Pieces& pieces, Any any) {
  constexpr uint32_t kLongestChase = 1 << 18, kFewestRounds = 8;
  const Cuts cuts(scan);
  auto& search = pieces.search;
  static_assert(kIndexThreads == 1 << HuffmanTable::kQuickBits);
  any(kIndexThreads, [&](uint32_t thread) {
    fill_strides(search.strides, tables, thread);
    pieces.starts[thread] = thread * cuts.length * 16;
    search.moved[thread] = true;
    return false;
  });
  const auto pass_over = [&](uint32_t piece) {
    if (search.moved[piece])
      search.ends[piece] = skim(scan, tables, search.strides, pieces.starts[piece], cuts.end_of(piece));
    return false;
  };
  const auto follow = [&](uint32_t piece) {
    search.moved[piece] = piece > 0 && pieces.starts[piece] != search.ends[piece - 1];
    if (search.moved[piece]) pieces.starts[piece] = search.ends[piece - 1];
    return search.moved[piece];
  };
  for (uint32_t round = 0; round < kFewestRounds + kLongestChase / cuts.length; ++round) {
    any(cuts.count, pass_over);
    if (!any(cuts.count, follow)) return true;
  }
  return false;
}

template <class Any>
DARTER_JPEG_CODE void index_blocks(const Job& job, const HuffmanTables& tables, Pieces& pieces, Any any) {
  const Scan& scan = *job.scan;
  if (scan.intervals > 0) return index_intervals(job, tables, any);
  if (!find_starts(scan, tables, pieces, any)) return;
  const Cuts cuts(scan);
  const uint32_t count = cuts.count;
  any(count, [&](uint32_t piece) {
    Tally tally{};
    walk<false>(job, tables, pieces.starts[piece], cuts.end_of(piece), tally);
    pieces.tallies[piece] = tally;
    return false;
  });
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
        walk<true>(job, tables, pieces.starts[piece], cuts.end_of(piece), tally, scan.blocks) / 16;
    if (tally.blocks == scan.blocks && bit <= scan.bits) job.outcome->complete = true;
    return false;
  });
}

}  // namespace darter::media::jpeg
