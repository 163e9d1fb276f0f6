// Joins the stem kernel to the back end.
#include <algorithm>

#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/problem.h"
#include "cuda/hopper/stem.h"

namespace darter::cuda {
namespace {

using Form = plan::Demand::Form;

// Two blocks fit a multiprocessor, so that one loads its patch while the other multiplies.
constexpr int kSharedBytes = 113 << 10;

// What follows from the convolution alone, with the fewest rows a block.
StemArguments convolution_of(const ir::Graph& graph, const ir::Node& node, bool pooled) {
  const ir::Conv& op = *node.as<ir::Conv>();
  const ir::ConvSizes sizes = ir::conv_sizes(graph, node);
  StemArguments arguments{};
  arguments.height = static_cast<int>(sizes.h);
  arguments.width = static_cast<int>(sizes.w);
  arguments.channels = static_cast<int>(sizes.c);
  arguments.stride_y = op.window.stride[0];
  arguments.stride_x = op.window.stride[1];
  arguments.pad_y = op.window.pad_begin[0];
  arguments.pad_x = op.window.pad_begin[1];
  arguments.output_height = arguments.conv_height = static_cast<int>(sizes.p);
  arguments.output_width = arguments.conv_width = static_cast<int>(sizes.q);
  arguments.filters = static_cast<int>(sizes.k);
  arguments.filter_tiles = ceil_div(arguments.filters, 64);
  arguments.stacked_rows = pooled || sizes.k > 32 ? 1 : sizes.k > 16 ? 2 : 4;
  arguments.taps_y = op.window.size[0] + (arguments.stacked_rows - 1) * arguments.stride_y;
  arguments.steps_a_tap = ceil_div(op.window.size[1], 2 * arguments.stride_x);
  arguments.pooled = pooled;
  arguments.block_rows = arguments.stacked_rows;
  return arguments;
}

bool takes(const Card& card, const ir::Graph& graph, const ir::Node& node) {
  if (!suits_gemm(card, graph, node)) return false;
  const ir::Conv& op = *node.as<ir::Conv>();
  const ir::Window& window = op.window;
  const ir::ConvSizes sizes = ir::conv_sizes(graph, node);
  return !window.is_pointwise() && op.groups == 1 && op.residual == ir::Residual::none &&
         window.dilation == std::array{1, 1} && window.stride[1] <= 2 && sizes.c <= 8 / window.stride[1] &&
         window.size[1] <= 2 * window.stride[1] * kStemMaxStepsATap && sizes.k % 2 == 0 &&
         convolution_of(graph, node, false).shared_bytes() <= kSharedBytes;
}

plan::Demand input_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node, int index) {
  const DType dtype = graph.dtype(node.inputs[index]);
  const DType storage = storage_type(node.precision);
  if (index != ir::Conv::kX || dtype == DType::f32 || dtype == storage) return {Form::any};
  return {Form::any, 2, storage};
}

plan::Demand output_demand(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& node,
                           int /*index*/) {
  return {Form::rows, 4, storage_type(node.precision)};
}

// The max-pool that the kernel can take in, or -1.
int find_pool(const plan::Layout& layout, const ir::Node& conv, const std::vector<bool>& taken) {
  const int reader = layout.sole_reader(conv.outputs[0]);
  if (reader < 0 || taken[reader]) return -1;
  const ir::Node& node = layout.graph.nodes[reader];
  const auto* pool = node.as<ir::Pool>();
  if (pool == nullptr || pool->kind != ir::Pool::Kind::max) return -1;
  const ir::Window& window = pool->window;
  const bool fits = window.size == std::array{3, 3} && window.stride == std::array{2, 2} &&
                    window.dilation == std::array{1, 1} &&
                    convolution_of(layout.graph, conv, true).shared_bytes() <= kSharedBytes;
  return fits && has_aligned_rows(layout, node.outputs[0], storage_type(conv.precision), 2) ? reader : -1;
}

// Tall blocks load the fewest rows twice, but there must be enough of them to fill the GPU.
int block_rows(const Card& card, StemArguments arguments, int64_t images) {
  const int64_t strips =
      images * arguments.filter_tiles *
      ceil_div(arguments.output_width, arguments.pooled ? kStemPooledColumns : kStemColumns);
  int best = arguments.block_rows;
  for (arguments.block_rows = 2 * arguments.stacked_rows; arguments.block_rows <= 16;
       arguments.block_rows += 2 * arguments.stacked_rows) {
    const int64_t blocks = strips * ceil_div(arguments.output_height, arguments.block_rows);
    if (arguments.shared_bytes() <= kSharedBytes && blocks >= card.multiprocessors)
      best = arguments.block_rows;
  }
  return best;
}

Array pack_weights(const ConvSite& conv, const StemArguments& arguments) {
  const auto [taps_y, taps_x] = conv.window().size;
  const Array packed = Array::full(DType::f16, {arguments.filter_tiles, arguments.weight_bytes() / 2}, 0);
  FilterReader reader(conv);
  for (int filter = 0; filter < arguments.filters; ++filter) {
    const uint16_t* from = reader.narrowed(filter);
    auto* tile = reinterpret_cast<uint16_t*>(packed.rows(filter / 64, filter / 64 + 1).data());
    for (int stacked = 0; stacked < arguments.stacked_rows; ++stacked) {
      const int row =
          stacked * 64 / arguments.stacked_rows + filter % 64 / 16 * 16 + filter % 2 * 8 + filter % 16 / 2;
      for (int i = 0; i < taps_y * taps_x * arguments.channels; ++i) {
        const int tap = i / arguments.channels;
        const int k = (tap / taps_x + stacked * arguments.stride_y) * arguments.steps_a_tap * 16 +
                      tap % taps_x * 8 / arguments.stride_x + i % arguments.channels;
        tile[(k / 8 * 64 + row) * 8 + k % 8] = from[i];
      }
    }
  }
  return packed;
}

// The pool and the rounding are nodes, or -1.
Launcher bind_stem(const Card& card, const ConvSite& conv, int pool_index, int rounding_index,
                   Binder& binder) {
  const Operand x = conv.input();
  const Site last(conv.layout(), std::max({conv.index(), pool_index, rounding_index}));
  const Operand y = last.output();
  binder.use(x.id());

  StemArguments arguments = convolution_of(conv.layout().graph, conv.node(), pool_index >= 0);
  arguments.wide_input = x.dtype() == DType::f32;
  arguments.image_stride = x.strides()[0];
  arguments.row_stride = x.strides()[1];
  arguments.column_stride = x.strides()[2];
  arguments.channel_stride = x.strides()[3];
  if (arguments.pooled) {
    const ir::Window& pool = Site(conv.layout(), pool_index).op<ir::Pool>().window;
    arguments.pool_pad_y = pool.pad_begin[0];
    arguments.pool_pad_x = pool.pad_begin[1];
  }
  arguments.output_height = y.extent(1);
  arguments.output_width = y.extent(2);
  arguments.block_rows = block_rows(card, arguments, y.extent(0));

  const std::string form =
      text("stem {} {} {}", arguments.stacked_rows, arguments.stride_y, arguments.stride_x);
  const plan::Buffer weights =
      derived_weights(binder, conv, form, [&] { return pack_weights(conv, arguments); });
  const plan::Buffer bias = derived_constant(binder, "stem bias", {conv.bias()}, [&] {
    const Array padded = Array::full(DType::f32, {int64_t{arguments.filter_tiles} * 64}, 0);
    conv.bias().copy_to(DType::f32, padded.data());
    return padded;
  });
  const BoundEpilogue epilogue(binder, conv, bias, -1);
  const auto rounding = rounding_index >= 0 ? bind_rounding(binder, match_quantising(last).value()) : nullptr;

  return [=](const Addresses& addresses, cudaStream_t stream) {
    StemArguments bound = arguments;
    bound.input = addresses.of(x.id());
    bound.weights = weights.get();
    bound.epilogue = epilogue.at(addresses);
    bound.epilogue.y = y.at(addresses);
    bound.epilogue.y_pitch = y.pitch();
    if (rounding) bound.rounding = rounding();
    launch_stem(conv.storage(), bound, y.extent(0), stream);
  };
}

Candidate offer(const Start& start) {
  const ConvSite conv(start.site());
  const int pool = find_pool(start.layout, conv.node(), start.taken);
  plan::Step step =
      pool < 0 ? plan::Step{{start.node}, "hopper_stem"} : plan::Step{{start.node, pool}, "hopper_stem_pool"};
  const int rounding = rounding_after(start, step.nodes.back());
  if (rounding >= 0) {
    step.nodes.push_back(rounding);
    step.kernel += "+quantise";
  }
  return {step,
          [=, card = start.card](Binder& binder) { return bind_stem(card, conv, pool, rounding, binder); }};
}

}  // namespace

const Family kHopperStem{only<offer>, takes, input_demand, output_demand};

}  // namespace darter::cuda
