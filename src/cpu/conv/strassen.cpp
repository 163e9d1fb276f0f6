// A large pointwise layer by Strassen's method, which takes 7 products for matrices of 2 x 2 parts, not 8.
//
// A part of the input has every second row, and a part of the weights is a stretch of one panel, so the
// weights are those of a direct layer. A task takes a block of rows and some pairs of panels. For each
// stretch of the depth it sums the input's parts for all products. It then takes a few pairs of panels at a
// time through the products, whose sums stay in the cache until the last one writes them out.
//
// The two rows of a pair are rounded together and share a NaN. So no pair reaches from one entry of the
// leading axis into the next, which may be another image or padding.
#include "cpu/conv/packing.h"

namespace darter::cpu {
namespace {

// The parts of a matrix are numbered row by row.
struct Formula {
  Terms<int64_t> a, b, c;
};

constexpr int64_t kProducts = 7;
constexpr Formula kFormulas[kProducts] = {
    {{0, 1, 3}, {0, 1, 3}, {0, 1, 3}}, {{2, 1, 3}, {0}, {2, -1, 3}}, {{2, -1, 0}, {0, 1, 1}, {3}},
    {{0}, {1, -1, 3}, {1, 1, 3}},      {{0, 1, 1}, {3}, {1, -1, 0}}, {{3}, {2, -1, 0}, {0, 1, 2}},
    {{1, -1, 3}, {2, 1, 3}, {0}},
};

bool adds_to(int64_t part, std::span<const Formula> formulas) {
  return std::ranges::any_of(formulas, [&](const Formula& formula) {
    return formula.c.first == part || (formula.c.sign != 0 && formula.c.second == part);
  });
}

template <class Locate>
Terms<const float*> located(const Terms<int64_t>& terms, Locate locate) {
  return {locate(terms.first / 2, terms.first % 2), terms.sign, locate(terms.second / 2, terms.second % 2)};
}

// The rows that a block may span: those of several entries only where no pair would lie across two.
int64_t joined_rows(const Layer& layer) {
  return layer.entry_rows % 2 == 0 ? layer.output_pixels() : layer.entry_rows;
}

bool is_a_batch(const Preparation& preparation, int64_t size) {
  return std::ranges::any_of(preparation.graph().inputs, [&](const ir::Port& input) {
    const Shape& shape = preparation.shape(input.value);
    return !shape.empty() && shape[0] == size;
  });
}

// Of a part. One product's left side and a panel then about fill a second-level cache.
int64_t most_depth(int64_t lanes) { return lanes > 8 ? 512 : 768; }

class Strassen {
 public:
  Strassen(Preparation& preparation, const Layer& layer)
      : layer_(layer),
        panels_(Panels::direct(preparation, layer)),
        lanes_(preparation.machine.kernels.lanes),
        panel_(preparation.machine.kernels.panel),
        rows_(joined_rows(layer)),
        runs_(layer.images * layer.output_pixels() / rows_),
        stretches_(Split::at_most(layer.channels / 2 / lanes_, most_depth(lanes_) / lanes_)),
        columns_at_once_(lanes_ > 8 ? 2 : 4) {
    const int64_t depth = stretches_.largest() * lanes_;
    const int64_t tiles = rows_ / 2 / kTileRows, blocks = ceil_div(tiles, kMostTiles);
    blocks_ = Split::into(
        tiles, runs_ * blocks < preparation.threads ? blocks : round_up(blocks, preparation.threads));
    // Threads that share a block each sum its input, so the panels are split no further than needed.
    columns_ =
        Split::into(panels_.count() / 2, ceil_div<int64_t>(preparation.threads, runs_ * blocks_.parts));
    const int64_t pairs = (blocks_.largest() + 1) * kTileRows;
    left_pitch_ = staggered(pairs * depth);
    part_pitch_ = staggered(pairs * panel_);
    scratch_.reserve(kProducts * left_pitch_);
    sums_ = scratch_.reserve(4 * columns_at_once_ * part_pitch_);
    spare_ = scratch_.reserve(depth * panel_);
    if (layer.gate >= 0 || layer.affine) scaled_ = scratch_.reserve(2 * kTileRows * layer.channels);
  }

  int64_t tasks() const { return runs_ * blocks_.parts * columns_.parts; }
  int64_t scratch_floats() const { return scratch_.floats; }

  void operator()(const Frame& frame, int64_t task) const {
    const Range columns = columns_[take(task, columns_.parts)];
    const Range tiles = blocks_[take(task, blocks_.parts)];
    // The last block also has the rows that fill no register tile.
    const Range rows{task * rows_ + 2 * tiles.begin * kTileRows,
                     task * rows_ + (tiles.end == blocks_.total ? rows_ : 2 * tiles.end * kTileRows)};
    for (int64_t stretch = 0; stretch < stretches_.parts; ++stretch) {
      sum_input(frame, rows, stretch);
      for (int64_t column = columns.begin; column < columns.end; column += columns_at_once_) {
        const Range some{column, std::min(column + columns_at_once_, columns.end)};
        multiply(frame, rows, stretch, some,
                 some.end < columns.end ? weights(stretch, 0, some.end)
                                        : weights((stretch + 1) % stretches_.parts, 0, columns.begin));
      }
    }
  }

 private:
  static constexpr int64_t kMostTiles = 24;

  // Each stretch of the depth is a matrix of parts by itself.
  Terms<const float*> weights(int64_t stretch, int64_t index, int64_t column) const {
    const Range vectors = stretches_[stretch];
    return located(kFormulas[index].b, [&](int64_t i, int64_t j) {
      return panels_.weights(0, 2 * column + j) + (2 * vectors.begin + i * vectors.size()) * lanes_ * panel_;
    });
  }

  // A register tile at a time, whose rows are near after the first product has read them.
  void sum_input(const Frame& frame, Range rows, int64_t stretch) const {
    const int64_t depth = stretches_[stretch].size() * lanes_;
    const Range channels{2 * stretches_[stretch].begin * lanes_, 2 * stretches_[stretch].end * lanes_};
    float* zeros = frame.scratch + spare_;
    std::fill_n(zeros, depth, 0.0F);
    for (int64_t row = rows.begin; row < rows.end; row += int64_t{2} * kTileRows) {
      const int64_t count = std::min(int64_t{2} * kTileRows, rows.end - row);
      Source x = layer_.x.source(frame).from(row, channels.begin);
      if (scaled_ >= 0) {
        const Destination scaled{frame.scratch + scaled_, channels.size()};
        layer_.scale_input(frame, row / layer_.output_pixels(), channels, x, count, scaled);
        x = {scaled.data, scaled.pitch};
      }
      for (int64_t index = 0; index < kProducts; ++index) {
        float* tile = frame.scratch + index * left_pitch_ + (row - rows.begin) / 2 * depth;
        const auto sum_pairs = [&](int64_t first, int64_t pairs) {
          const auto locate = [&](int64_t i, int64_t j) {
            return 2 * first + i < count ? x[2 * first + i] + j * depth : zeros;
          };
          frame.kernels.strassen_sum(located(kFormulas[index].a, locate), 2 * x.pitch, pairs, depth,
                                     tile + first * lanes_);
        };
        sum_pairs(0, count / 2);
        if (count % 2 != 0) sum_pairs(count / 2, 1);
      }
    }
  }

  void multiply(const Frame& frame, Range rows, int64_t stretch, Range columns,
                const Terms<const float*>& following) const {
    StrassenProduct product{.rows = ceil_div<int64_t>(rows.size(), 2),
                            .depth = stretches_[stretch].size() * lanes_,
                            .next_b = weights(stretch, 0, columns.begin),
                            .spare = frame.scratch + spare_};
    for (int64_t index = 0; index < kProducts; ++index) {
      const Terms<int64_t>& parts = kFormulas[index].c;
      product.a = frame.scratch + index * left_pitch_;
      product.share_count = parts.sign == 0 ? 1 : 2;
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        product.b = product.next_b;
        product.next_b = column + 1 < columns.end ? weights(stretch, index, column + 1)
                         : index + 1 < kProducts  ? weights(stretch, index + 1, columns.begin)
                                                  : following;
        for (int i = 0; i < product.share_count; ++i)
          product.shares[i] = share(frame, rows, stretch, index, column, i == 0 ? parts.first : parts.second);
        product.shares[1].sign = static_cast<float>(parts.sign);
        frame.kernels.strassen_multiply(product);
      }
    }
  }

  Share share(const Frame& frame, Range rows, int64_t stretch, int64_t index, int64_t column,
              int64_t part) const {
    const int64_t row = rows.begin + part / 2, filter = (2 * column + part % 2) * panel_;
    const Destination sums{frame.scratch + sums_ + (column % columns_at_once_ * 4 + part) * part_pitch_,
                           panel_};
    const Destination y{layer_.y.destination(frame)[row] + filter, 2 * layer_.y.pitch};
    Share result{{sums.data, sums.pitch}, sums, ceil_div<int64_t>(rows.end - row, 2), 1};
    if (!adds_to(part, std::span(kFormulas).first(index)))
      result.from = stretch == 0 ? Source{panels_.bias() + filter, 0} : Source{y.data, y.pitch};
    if (adds_to(part, std::span(kFormulas).subspan(index + 1))) return result;
    result.to = y;
    if (stretch + 1 < stretches_.parts) return result;
    result.epilogue = layer_.epilogue(frame, nullptr).from(row, filter);
    result.epilogue.residual.pitch *= 2;
    return result;
  }

  Layer layer_;
  Panels panels_;
  int64_t lanes_, panel_;
  int64_t rows_, runs_;  // The layer is so many runs of rows, which share no block.
  Split stretches_;      // Of the vectors in a part's depth.
  Split blocks_;         // Of a run's whole register tiles.
  Split columns_;        // Of pairs of panels.
  int64_t columns_at_once_;
  ScratchPlan scratch_;
  int64_t left_pitch_, part_pitch_, sums_, spare_, scaled_ = -1;
};

}  // namespace

bool suits_strassen(const Preparation& preparation, const Layer& layer) {
  const Kernels& kernels = preparation.machine.kernels;
  if (!layer.op.window.is_pointwise() || layer.op.groups != 1 || layer.word_channels != 1) return false;
  if (layer.channels % (int64_t{2} * kernels.lanes) != 0 || layer.filters % (int64_t{2} * kernels.panel) != 0)
    return false;
  // Where the sequence is the leading axis, the rows of an entry are few or are the batch's images.
  if (layer.entry_rows < 48 || is_a_batch(preparation, layer.entry_rows)) return false;
  // The additions grow with channels + filters, and the saving with their product. Long vectors wait longer
  // for the additions' memory.
  constexpr int64_t kFewestRows = 128;
  const int64_t break_even = kernels.lanes > 8 ? 450 : 200;
  return joined_rows(layer) >= kFewestRows &&
         layer.channels * layer.filters >= break_even * (layer.channels + layer.filters);
}

Operation prepare_strassen(Preparation& preparation, const Layer& layer) {
  const Strassen strassen(preparation, layer);
  return {layer.input_prefix() + "strassen", strassen.tasks(), strassen.scratch_floats(), strassen};
}

}  // namespace darter::cpu
