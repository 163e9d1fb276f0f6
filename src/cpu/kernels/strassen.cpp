// One product of Strassen's method: a sum of parts of a, times a sum of parts of b, added to parts of c.
//
// The register tile is that of multiply.cpp. The additions would cost what the method saves if they waited
// for memory by themselves, so the first tile of a panel sums b as it goes, and each tile adds itself to c.
#include "cpu/kernels/kernels.h"

namespace darter::cpu::DARTER_ISA {
namespace {

constexpr int64_t kLineWords = 16, kPanel = kPanelVectors * kLanes;
// The words of a and of b that a tile reads in one round of its loop.
constexpr int64_t kLeftRound = kTileRows * kLanes, kRightRound = kLanes * kPanel;
constexpr int64_t kRoundsAhead = 6;
// Pairs of hints in each round, with which four tiles fetch a whole term of b between them.
constexpr int64_t kGroups = kRightRound > 8 * kLineWords ? kRightRound / (8 * kLineWords) : 1;

using Parts = Terms<const float*>;

template <int kSign>
DARTER_INLINE Vec sum_at(const Parts& terms, int64_t at) {
  const Vec first = load(terms.first + at);
  if constexpr (kSign == 0) return first;
  return kSign > 0 ? first + load(terms.second + at) : first - load(terms.second + at);
}

template <int kSign>
void sum_rows(Parts terms, int64_t pitch, int64_t rows, int64_t depth, float* a) {
  for (int64_t row = 0; row < rows; ++row) {
    float* to = a + row * kLanes;
    for (int64_t at = row * pitch; at < row * pitch + depth; at += kLanes, to += kLeftRound) {
      will_read(terms.first + at + 2 * pitch);
      if (kSign != 0) will_read(terms.second + at + 2 * pitch);
      store(to, sum_at<kSign>(terms, at));
    }
  }
}

struct Pass {
  const StrassenProduct& product;
  Finisher finishers[2];
  // The tiles take the terms of the next b in turn, and each fetches a stretch of one.
  int term_bits;
  int64_t ahead_step;
};

template <int kCount, bool kFinishes, int kRows>
DARTER_INLINE void add_rows(const Share& share, const Finisher& finisher, int64_t row,
                            const Vec (&sums)[kRows][kPanelVectors]) {
  const Source from_rows = share.from, residual_rows = share.epilogue.residual;
  const int64_t pitch = share.to.pitch;
  const float *from = from_rows[row], *residual = residual_rows[row];
  float* to = share.to[row];
  const Vec sign = splat(share.sign);
  DARTER_UNROLL
  for (int i = 0; i < kCount; ++i) {
    DARTER_UNROLL
    for (int j = 0; j < kPanelVectors; ++j) {
      Vec value = load(from + j * kLanes) + sign * sums[i][j];
      if constexpr (kFinishes) {
        if (finisher.adds_before) value += load(residual + j * kLanes);
        if (finisher.clamps) value = finisher.clamp(value);
        if (finisher.adds_after) value += load(residual + j * kLanes);
      }
      store(to + j * kLanes, value);
    }
    to = opaque(to + pitch);
    from = opaque(from + from_rows.pitch);
    if (kFinishes) residual = opaque(residual + residual_rows.pitch);
  }
}

template <int kRows, void (*kHint)(const void*)>
DARTER_INLINE void announce_rows(const float* first, int64_t pitch) {
  DARTER_UNROLL
  for (int i = 0; i < kRows; ++i, first = opaque(first + pitch)) kHint(first);
}

// With a sign, a tile leaves the sum of b's terms in the spare panel.
template <int kRows, int kSign = 0>
[[gnu::noinline]] void multiply_tiles(const Pass& pass, Parts b, int64_t tile, int64_t end_tile) {
  const StrassenProduct& product = pass.product;
  const int64_t rounds = product.depth / kLanes, ahead_step = pass.ahead_step;
  const float* a = product.a + tile * kTileRows * product.depth;
  for (; tile < end_tile; ++tile) {
    const int64_t row = tile * kTileRows;
    for (int i = 0; i < product.share_count; ++i) {
      const Share& share = product.shares[i];
      announce_rows<kRows, will_write>(share.to[row], share.to.pitch);
      const Source residual = share.epilogue.residual;
      if (residual.data) announce_rows<kRows, will_read>(residual[row], residual.pitch);
    }
    const float* ahead = (tile & pass.term_bits ? product.next_b.second : product.next_b.first) +
                         (tile >> pass.term_bits) * ahead_step * rounds * kGroups;

    Vec sums[kRows][kPanelVectors] = {};
    Parts right = b;
    float* spare = product.spare;
    for (const float* const end = a + rounds * kLeftRound; a != end; a = opaque(a + kLeftRound)) {
      DARTER_UNROLL
      for (int word = 0; word < kLeftRound; word += kLineWords)
        will_read(a + kRoundsAhead * kLeftRound + word);
      DARTER_UNROLL
      for (int k = 0; k < kLanes; ++k) {
        if (k % (kLanes / kGroups) == 0) {
          will_read_later(ahead);
          will_read_later(ahead + kLineWords);
          ahead = opaque(ahead + ahead_step);
        }
        Vec words[kPanelVectors];
        DARTER_UNROLL
        for (int j = 0; j < kPanelVectors; ++j) {
          words[j] = sum_at<kSign>(right, k * kPanel + j * kLanes);
          if (kSign != 0) store(spare + k * kPanel + j * kLanes, words[j]);
        }
        DARTER_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const Vec left = splat(a[i * kLanes + k]);
          DARTER_UNROLL
          for (int j = 0; j < kPanelVectors; ++j) sums[i][j] = multiply_add(left, words[j], sums[i][j]);
        }
      }
      right.first = opaque(right.first + kRightRound);
      right.second += kRightRound;
      spare += kRightRound;
    }

    for (int i = 0; i < product.share_count; ++i) {
      const Share& share = product.shares[i];
      const Finisher& finisher = pass.finishers[i];
      if (row + kRows > share.rows) {
        add_rows<kRows - 1, true>(share, finisher, row, sums);
      } else if (finisher.adds_before || finisher.clamps || finisher.adds_after) {
        add_rows<kRows, true>(share, finisher, row, sums);
      } else {
        add_rows<kRows, false>(share, finisher, row, sums);
      }
    }
  }
}

template <int kRows = kTileRows - 1>
void multiply_short_tile(const Pass& pass, const Parts& b, int64_t tile, int64_t rows) {
  if (rows == kRows) return multiply_tiles<kRows>(pass, b, tile, tile + 1);
  if constexpr (kRows > 1) multiply_short_tile<kRows - 1>(pass, b, tile, rows);
}

}  // namespace

void strassen_sum(const Parts& terms, int64_t pitch, int64_t rows, int64_t depth, float* a) {
  (terms.sign == 0 ? sum_rows<0> : terms.sign > 0 ? sum_rows<1> : sum_rows<-1>)(terms, pitch, rows, depth, a);
}

void strassen_multiply(const StrassenProduct& product) {
  const int64_t tiles = product.rows / kTileRows;
  const int term_bits = product.next_b.sign != 0;
  const Pass pass{product,
                  {Finisher(product.shares[0].epilogue), Finisher(product.shares[1].epilogue)},
                  term_bits,
                  least(parts_of(kRightRound / kGroups, most(tiles >> term_bits, 1)), 2 * kLineWords)};
  const Parts& b = product.b;
  if (b.sign != 0) (b.sign > 0 ? multiply_tiles<kTileRows, 1> : multiply_tiles<kTileRows, -1>)(pass, b, 0, 1);
  const Parts summed{b.sign == 0 ? b.first : product.spare};
  multiply_tiles<kTileRows>(pass, summed, b.sign != 0, tiles);
  multiply_short_tile(pass, summed, tiles, product.rows % kTileRows);

  for (int i = 0; i < product.share_count; ++i)
    pass.finishers[i].in_memory(product.shares[i].to, 0, product.shares[i].rows, kPanel);
}

}  // namespace darter::cpu::DARTER_ISA
