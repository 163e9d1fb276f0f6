#include "cpu/conv/packing.h"

#include <bit>
#include <cmath>

#include "base/format.h"
#include "cpu/teams.h"
#include "ir/integer_sums.h"

namespace darter::cpu {
namespace {

// Packs a layer unless an earlier plan has done so in the same form. `fill` gets zeroed memory and the scale.
std::shared_ptr<const Packed> pack_once(Preparation& preparation, const Layer& layer, const std::string& form,
                                        int64_t floats,
                                        const std::function<void(float*, const float*)>& fill) {
  const ir::Graph& graph = preparation.graph();
  std::string key = text("{} {} {} {} ", form, layer.op.groups, layer.word_channels, layer.word_zero);
  for (const ir::ValueId id : {layer.weights, layer.scale, layer.bias}) graph.constant(id).append_key(key);
  return preparation.memo.get<Packed>(key, [&] {
    Packed packed{preparation.slabs.allocate(floats), graph.constant(layer.bias).floats()};
    packed.bias.resize(packed.bias.size() + preparation.machine.kernels.lanes);
    std::vector<float> scale = graph.constant(layer.scale).floats();
    if (layer.op.integer) {
      packed.scale = std::exchange(scale, std::vector<float>(scale.size(), 1));
      packed.scale.resize(packed.bias.size());
      packed.starts.resize(packed.bias.size());
      if (layer.word_zero != 0)
        ir::starting_sums(graph.constant(layer.weights), layer.word_zero)
            .copy_to(DType::i32, packed.starts.data());
    }
    fill(packed.weights.get(), scale.data());
    return packed;
  });
}

// Writes some filters, scaled, as [tap][channel][width]. The columns beyond them are left as they are.
void transpose_filters(const Kernels& kernels, const Array& filters, const float* scale, int64_t width,
                       float* workspace, float* result) {
  const Shape& shape = filters.shape();
  const Strides& strides = filters.strides();
  const int64_t taps = shape[1] * shape[2];
  const int64_t channels = shape[3];
  const Shape matrix{shape[0], channels * taps};
  // In ONNX's order a filter is usually one run of memory, which vectors can transpose where it lies.
  Array source = filters.view({shape[0], channels, shape[1], shape[2]},
                              {strides[0], strides[3], strides[1], strides[2]});
  if (source.dtype() != DType::f32) source = source.to(DType::f32);
  source = source.reshaped(matrix);
  kernels.copy({reinterpret_cast<const float*>(source.data()), source.strides()[1], source.strides()[0]},
               matrix[1], matrix[0], {workspace, width});
  for (int64_t tap = 0; tap < taps; ++tap) {
    kernels.scale({workspace + tap * width, taps * width}, scale, channels, shape[0],
                  {result + tap * channels * width, width});
  }
}

// Rounds to nearest even, into the upper half.
uint32_t bf16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (std::isnan(value) ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U;
}

void pair_channels(const Layer& layer, const float* filters, int64_t width, float* panel) {
  for (int64_t tap = 0; tap < layer.taps(); ++tap) {
    for (int64_t channel = 0; channel < layer.channels; channel += 2, panel += width) {
      const float* even = filters + (tap * layer.channels + channel) * width;
      const bool has_odd = channel + 1 < layer.channels;
      for (int64_t i = 0; i < width; ++i) {
        panel[i] =
            std::bit_cast<float>(bf16_bits(even[i]) >> 16 | (has_odd ? bf16_bits(even[width + i]) : 0));
      }
    }
  }
}

// From whole numbers [run][channel][width] to words of kCount channels, with zeros after a run's last.
template <int kCount>
void group_integers(int64_t runs, int64_t channels, const float* filters, int64_t width, float* panel) {
  constexpr int kBits = 32 / kCount;
  auto* words = reinterpret_cast<uint32_t*>(panel);
  for (int64_t run = 0; run < runs; ++run, words += ceil_div(channels, kCount) * width) {
    for (int64_t channel = 0; channel < channels; ++channel, filters += width) {
      uint32_t* row = words + channel / kCount * width;
      const auto shift = static_cast<int>(channel % kCount) * kBits;
      for (int64_t i = 0; i < width; ++i)
        row[i] |= (static_cast<int32_t>(filters[i]) & ((1U << kBits) - 1)) << shift;
    }
  }
}

// From a dense row for each tap of the window to one for each piece at each point.
void transform_pieces(const Kernels& kernels, const Tiles& tiles, Source filters, Destination panel) {
  const TiledAxis &down = tiles.vertical, &across = tiles.horizontal;
  for (int64_t index = 0; index < std::ssize(tiles.pieces); ++index) {
    const Piece& piece = tiles.pieces[index];
    std::vector<const float*> taps(int64_t{down.tiling.taps} * across.tiling.taps);
    for (int64_t r = 0; r < piece.down.count; ++r) {
      for (int64_t s = 0; s < piece.across.count; ++s) {
        taps[r * across.tiling.taps + s] = filters[(piece.down.first + r * down.stride) * across.size +
                                                   piece.across.first + s * across.stride];
      }
    }
    std::vector<float*> points(tiles.points());
    for (int64_t point = 0; point < tiles.points(); ++point) {
      const Range live = tiles.pieces_at[point];
      if (index >= live.begin && index < live.end)
        points[point] = panel[tiles.pieces_before[point] + index - live.begin];
    }
    kernels.winograd_weights(down.tiling, across.tiling, taps.data(), filters.pitch, points.data());
  }
}

}  // namespace

Panels::Panels(Preparation& preparation, const Layer& layer, const std::string& form, int64_t depth,
               const Finish& finish)
    : filters_(layer.filters),
      padded_filters_(round_up(layer.filters, preparation.machine.kernels.lanes)),
      width_(preparation.machine.kernels.panel),
      depth_(depth),
      depth_block_(depth_block(preparation.machine)) {
  const Kernels& kernels = preparation.machine.kernels;
  const auto fill = [&](float* packed, const float* scale) {
    Teams::Turn(preparation.teams).pool().run(layer.op.groups * count(), [&](int64_t group, int thread) {
      const int64_t panel = take(group, count());
      const int64_t first = group * filters_ + filters(panel).begin;
      const int64_t columns = filters(panel).size();
      const int64_t width = round_up(columns, kernels.lanes);
      const int64_t size = layer.taps() * layer.channels * width;
      std::vector<float>& workspace = preparation.workspaces[thread];
      if (workspace.size() < 2 * size) workspace.resize(2 * size);
      float* result = packed + offset(group, panel);
      float* plain = finish ? workspace.data() + size : result;
      if (columns < width) std::fill_n(plain, size, 0.0F);
      transpose_filters(kernels, preparation.graph().constant(layer.weights).rows(first, first + columns),
                        scale + first, width, workspace.data(), plain);
      if (finish) finish(plain, width, result);
    });
  };
  packed_ = pack_once(preparation, layer, form, offset(layer.op.groups, 0), fill);
}

Panels Panels::direct(Preparation& preparation, const Layer& layer) {
  const int64_t depth = layer.taps() * channel_words(layer);
  if (layer.op.integer) {
    const bool quads = layer.word_channels == 4;
    Panels panels(preparation, layer, "integer", depth,
                  [&](const float* filters, int64_t width, float* panel) {
                    (quads ? group_integers<4> : group_integers<2>)(layer.taps(), layer.channels, filters,
                                                                    width, panel);
                  });
    panels.multiply_ = quads ? &Kernels::multiply_quads : &Kernels::multiply_pairs;
    return panels;
  }
  if (!layer.bf16) return {preparation, layer, "f32", depth, nullptr};
  Panels panels(preparation, layer, "bf16", depth, [&](const float* filters, int64_t width, float* panel) {
    pair_channels(layer, filters, width, panel);
  });
  panels.multiply_ = &Kernels::multiply_bf16;
  return panels;
}

Panels Panels::winograd(Preparation& preparation, const Layer& layer, const Tiles& tiles) {
  const Kernels& kernels = preparation.machine.kernels;
  const Tiling down = tiles.vertical.tiling, across = tiles.horizontal.tiling;
  const int64_t points = tiles.points();
  const auto transform = [&](const float* filters, int64_t width, float* panel) {
    const int64_t size = layer.channels * width;
    if (!layer.op.integer) return transform_pieces(kernels, tiles, {filters, size}, {panel, size});
    // A pair of channels at a time, so that their points stay in the first-level cache.
    std::vector<float> pair(points * 2 * width);
    for (int64_t word = 0; word < channel_words(layer); ++word) {
      kernels.integer_winograd_weights(down.outputs, {filters + 2 * word * width, size}, 2 * width,
                                       {pair.data(), 2 * width});
      for (int64_t point = 0; point < points; ++point)
        group_integers<2>(1, 2, &pair[point * 2 * width], width, panel + point * size / 2 + word * width);
    }
  };
  const std::string form = text("winograd {} {} {} {} {} {}", down.outputs, down.taps, layer.vertical.stride,
                                across.outputs, across.taps, layer.horizontal.stride);
  return {preparation, layer, form, channel_words(layer) * tiles.products(), transform};
}

void Panels::multiply(const Kernels& kernels, const Product& product, int64_t group, int64_t panel,
                      int64_t skipped) const {
  multiply_into(kernels, product, group, panel, product.c.from(0, group * filters_ + filters(panel).begin),
                skipped);
}

void Panels::multiply_into(const Kernels& kernels, Product product, int64_t group, int64_t panel,
                           Destination c, int64_t skipped) const {
  aim(product, group, panel, c);
  product.b = weights(group, panel) + skipped * round_up(product.columns, kernels.lanes);
  (kernels.*multiply_)(product);
}

IntegerEpilogue Panels::finishing(IntegerEpilogue epilogue, int64_t group, int64_t panel) const {
  epilogue.scale = packed_->scale.data();
  epilogue.bias = bias();
  return epilogue.from(0, group * filters_ + filters(panel).begin);
}

void Panels::multiply_scaled(const Kernels& kernels, Product product, int64_t panel, const float* factors,
                             float* spare) const {
  aim(product, 0, panel, product.c.from(0, filters(panel).begin));
  const int64_t width = round_up(product.columns, kernels.lanes);
  kernels.scale_rows({weights(0, panel), width}, factors, depth_, width, {spare, width});
  product.b = spare;
  kernels.multiply(product);
}

void Panels::aim(Product& product, int64_t group, int64_t panel, Destination c) const {
  product.columns = filters(panel).size();
  product.depth_block = depth_block_;
  product.c = c;
  const bool is_integer = !packed_->scale.empty();
  if (is_integer) product.integer = finishing(product.integer, group, panel);
  product.epilogue.bias = is_integer ? starts() : bias();
  product.epilogue = product.epilogue.from(0, group * filters_ + filters(panel).begin);
}

std::shared_ptr<const Packed> pack_depthwise(Preparation& preparation, const Layer& layer) {
  const int64_t lanes = preparation.machine.kernels.lanes;
  const int64_t filters = layer.filters * layer.op.groups;
  const int64_t depth = layer.taps() * layer.channels;
  return pack_once(preparation, layer, "depthwise", round_up(filters, lanes) * depth,
                   [&](float* packed, const float* scale) {
                     const Array& weights = preparation.graph().constant(layer.weights);
                     const Shape& shape = weights.shape();
                     const Strides& strides = weights.strides();
                     const std::vector<float> values =
                         weights
                             .view({filters, shape[1], shape[3], shape[2]},
                                   {strides[0], strides[1], strides[3], strides[2]})
                             .floats();
                     for (int64_t filter = 0; filter < filters; ++filter) {
                       float* lane = packed + filter / lanes * depth * lanes + filter % lanes;
                       for (int64_t i = 0; i < depth; ++i)
                         lane[i * lanes] = values[filter * depth + i] * scale[filter];
                     }
                   });
}

}  // namespace darter::cpu
