// Packs the weights and tables of a chain.
#include <cstring>

#include "base/format.h"
#include "cuda/common/weights.h"
#include "cuda/mma/chain/layers.h"
#include "cuda/mma/order.h"
#include "ir/integer_sums.h"

namespace darter::cuda {
namespace {

class Packer {
 public:
  Packer(const MmaChainLayers& layers, const MmaChainForm& form)
      : layers_(layers),
        form_(form),
        chunks_(form.chunks_of(layers.own.group_filters())),
        packed_(
            Array::full(DType::u8, {int64_t{chunks_} * form.stage_bytes() + form.tail_table_bytes()}, 0)) {}

  Array pack() const {
    add_term(layers_.own, 0, 1);
    if (layers_.shortcut) add_term(*layers_.shortcut, form_.chunks_of(form_.most().depth), 2);
    each_piece(layers_.tail, [&](int column, int chunk) {
      return stage(chunk) + form_.middle_bytes() + int64_t{column} / 8 * kChainFragmentBytes;
    });
    add_tables(layers_.tail, layers_.tail, 1, [&](int table, int filter) {
      return floats_at(stage(chunks_)) + (table * form_.most().tail + form_.table_place(filter));
    });
    return packed_;
  }

 private:
  std::byte* stage(int chunk) const { return packed_.data() + int64_t{chunk} * form_.stage_bytes(); }
  static float* floats_at(std::byte* bytes) { return reinterpret_cast<float*>(bytes); }

  void add_term(const ConvSite& conv, int first_chunk, int scale_table) const {
    const int width = form_.chunk_channels();
    each_piece(conv, [&](int column, int chunk) {
      const int vector = column % width / kOrderedFilters, tile = column % kOrderedFilters / 8;
      return stage(column / width) +
             (int64_t{vector * form_.input_chunks() + first_chunk + chunk} * 4 + tile) * kChainFragmentBytes;
    });
    add_tables(conv, layers_.middle(), scale_table, [&](int table, int filter) {
      return floats_at(stage(filter / width) + form_.middle_bytes() + form_.tail_bytes()) +
             (table * width + form_.table_place(filter % width));
    });
  }

  // fragment_of(column, chunk) says where a chunk of a column's filter goes.
  template <class FragmentOf>
  void each_piece(const ConvSite& conv, FragmentOf fragment_of) const {
    const Array weights = scaled_weights(conv).to(form_.is_integer() ? DType::i8 : form_.dtype);
    const int filters = conv.group_filters(), pieces = conv.group_channels() / form_.piece_channels();
    for (int column = 0; column < round_up(filters, form_.chunk_channels()); ++column) {
      const int filter = form_.is_integer() ? filter_at<16>(column) : filter_at<8>(column);
      for (int piece = 0; piece < pieces && filter < filters; ++piece) {
        std::memcpy(fragment_of(column, piece / 4) + int64_t{column % 8 * 4 + piece % 4} * kChainPieceBytes,
                    weights.data() + (int64_t{filter} * pieces + piece) * kChainPieceBytes, kChainPieceBytes);
      }
    }
  }

  // In 8 bits, the bias also takes the zero point off. `last` has the epilogue.
  template <class Place>
  void add_tables(const ConvSite& conv, const ConvSite& last, int scale_table, Place place) const {
    std::vector<float> biases = conv.bias().floats();
    if (form_.is_integer()) {
      const std::vector<float> scales = conv.scale().floats();
      const std::vector<int64_t> starts = ir::starting_sums(conv.weights(), conv.x_zero()).ints();
      const float per_step = last.epilogue().y_per_step;
      for (int filter = 0; filter < biases.size(); ++filter) {
        *place(scale_table, filter) = scales[filter] * per_step;
        biases[filter] = static_cast<float>(
            (biases[filter] + static_cast<double>(starts[filter]) * scales[filter]) * per_step);
      }
    }
    for (int filter = 0; filter < biases.size(); ++filter) *place(0, filter) += biases[filter];
  }

  const MmaChainLayers& layers_;
  MmaChainForm form_;
  int chunks_;
  Array packed_;
};

}  // namespace

plan::Buffer chain_constants(Binder& binder, const MmaChainLayers& layers, const MmaChainForm& form) {
  std::string key = text("chain {} {}", name_of(form.dtype), form.size);
  std::vector<Array> sources;
  for (const std::optional<ConvSite>& conv : {{layers.own}, layers.shortcut, {layers.tail}}) {
    if (!conv) continue;
    key += text(" {} {}", conv->x_zero(), conv->epilogue().y_per_step);
    sources.insert(sources.end(), {conv->weights(), conv->scale(), conv->bias()});
  }
  return derived_constant(binder, key, sources, [&] { return Packer(layers, form).pack(); });
}

}  // namespace darter::cuda
