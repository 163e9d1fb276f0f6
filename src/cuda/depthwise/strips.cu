// Depthwise convolution in f16 and bf16 under any window: large, oblong, strided or dilated.
//
// A thread makes two channels of a strip of outputs along the window's longer axis, so that each value which
// it loads serves the whole strip. A strip's outputs lie a dilation apart, and the taps are taken in classes
// that lie a stride apart: every window then slides by one value for each tap. A block holds neighbouring
// lines of one slab of channels, whose repeats the L1 cache serves. There is no shared memory.
// An odd last channel is paired with the padding of its row, which is read but never written.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/fast_activation.cuh"
#include "cuda/common/weights.h"
#include "cuda/common/window.cuh"
#include "cuda/depthwise/block.h"

namespace darter::cuda {
namespace {

constexpr int kOutputs = 8, kTapsAtOnce = 8, kMostSlabPairs = 16;

struct StripAxis {
  WindowAxis window;
  int results;
  int x_step, tap_step;  // In pairs of channels.
  int result_step;       // In pixels.
};

struct StripArguments {
  const uint32_t* x;
  const float2* weights;  // [taps][pairs]
  StripAxis along, across;
  Divisor slab_pairs, lines, phases, strips, slabs, class_stride;
  int images, channels, x_image_step;
  Epilogue epilogue;
};

// Adds one class of taps along one line. `position` is where the first output's first tap lies in it.
template <DType kType>
__device__ __forceinline__ void slide(const StripAxis& axis, const uint32_t* line, int position,
                                      const float2* weights, int taps, float (&sums)[2 * kOutputs]) {
  const int spacing = axis.window.stride * axis.window.dilation;
  const auto next = [&](bool wanted) {
    const uint32_t bits = wanted && axis.window.inside(position) ? line[position * axis.x_step] : 0;
    position += spacing;
    return bits;
  };
  uint32_t carried[kOutputs - 1];
#pragma unroll
  for (uint32_t& bits : carried) bits = next(true);
#pragma unroll 1
  for (; taps > 0; taps -= kTapsAtOnce) {
    uint32_t fresh[kTapsAtOnce];
    float2 factors[kTapsAtOnce], values[kOutputs - 1 + kTapsAtOnce];
#pragma unroll
    for (int tap = 0; tap < kTapsAtOnce; ++tap, weights += axis.window.stride * axis.tap_step) {
      fresh[tap] = next(tap < taps);
      if (tap < taps) factors[tap] = __ldg(weights);
    }
#pragma unroll
    for (int i = 0; i < kOutputs - 1; ++i) {
      values[i] = unpack_pair<kType>(carried[i]);
      carried[i] = fresh[kTapsAtOnce - kOutputs + 1 + i];
    }
#pragma unroll
    for (int tap = 0; tap < kTapsAtOnce; ++tap) {
      if (tap >= taps) break;
      values[kOutputs - 1 + tap] = unpack_pair<kType>(fresh[tap]);
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) {
        sums[2 * i] += values[i + tap].x * factors[tap].x;
        sums[2 * i + 1] += values[i + tap].y * factors[tap].y;
      }
    }
  }
}

template <DType kType>
__global__ void __launch_bounds__(kThreads, 3) depthwise_strips(const __grid_constant__ StripArguments args) {
  const StripAxis &along = args.along, &across = args.across;
  const Epilogue& epilogue = args.epilogue;
  int image = thread_index();
  const int in_slab = args.slab_pairs.peel(image);
  const int line = args.lines.peel(image), phase = args.phases.peel(image);
  const int first = args.strips.peel(image) * kOutputs * along.window.dilation + phase;
  const int pair = args.slabs.peel(image) * args.slab_pairs.value() + in_slab;
  begin_kernel();
  if (image >= args.images || 2 * pair >= args.channels || first >= along.results) return;

  const bool is_whole = 2 * pair + 1 < args.channels;
  const float2 bias{epilogue.bias[2 * pair], is_whole ? epilogue.bias[2 * pair + 1] : 0};
  float sums[2 * kOutputs];
#pragma unroll
  for (int i = 0; i < 2 * kOutputs; ++i) sums[i] = i % 2 == 0 ? bias.x : bias.y;
#pragma unroll 1
  for (int row = 0; row < across.window.size; ++row) {
    const int source = across.window.source(line, row);
    if (!across.window.inside(source)) continue;
#pragma unroll 1
    for (int tap = 0; tap < min(along.window.stride, along.window.size); ++tap) {
      slide<kType>(along, args.x + (image * args.x_image_step + source * across.x_step + pair),
                   along.window.source(first, tap),
                   args.weights + (row * across.tap_step + tap * along.tap_step + pair),
                   args.class_stride.divide(along.window.size - tap - 1) + 1, sums);
    }
  }

  const int pixel =
      image * along.results * across.results + line * across.result_step + first * along.result_step;
  const auto each_output = [&](const Tensor& tensor, int pitch, auto visit) {
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
      const int distance = i * along.window.dilation;
      if (first + distance >= along.results) continue;
      const int index = (pixel + distance * along.result_step) * pitch + 2 * pair;
      visit(reinterpret_cast<uint32_t&>(element<uint16_t>(tensor, index)), sums[2 * i], sums[2 * i + 1]);
    }
  };
  const auto add_residual = [&](ir::Residual when) {
    if (epilogue.order != when) return;
    each_output(epilogue.residual, epilogue.residual_pitch, [](uint32_t bits, float& low, float& high) {
      low += unpack_pair<kType>(bits).x;
      high += unpack_pair<kType>(bits).y;
    });
  };
  add_residual(ir::Residual::before);
  activate_fast(epilogue.activation, sums);
  add_residual(ir::Residual::after);
  each_output(epilogue.y, epilogue.y_pitch, [&](uint32_t& bits, float low, float high) {
    const uint32_t both = pack_pair<kType>(low, high);
    if (is_whole) {
      bits = both;
    } else {
      reinterpret_cast<uint16_t&>(bits) = static_cast<uint16_t>(both);
    }
  });
}

StripArguments arguments_for(const ConvSite& conv) {
  const Operand x = conv.input(), y = conv.output();
  const ir::Window& window = conv.window();
  const int pairs = ceil_div(x.channels(), 2), x_pitch = x.pitch() / 2;
  const int slab_pairs = power_of_two_for(pairs, kMostSlabPairs);
  StripAxis along{WindowAxis::of(window, 1, x.extent(2)), y.extent(2), x_pitch, pairs, 1};
  StripAxis across{WindowAxis::of(window, 0, x.extent(1)), y.extent(1), x.extent(2) * x_pitch,
                   window.size[1] * pairs, y.extent(2)};
  // Few channels fill a warp's loads only if its lines are neighbouring columns.
  const bool is_narrow = slab_pairs < kMostSlabPairs / 2;
  if (window.size[0] > window.size[1] || (is_narrow && window.size[0] == window.size[1]))
    std::swap(along, across);
  return {.along = along,
          .across = across,
          .slab_pairs = slab_pairs,
          .lines = across.results,
          .phases = along.window.dilation,
          .strips = ceil_div(along.results, kOutputs * along.window.dilation),
          .slabs = ceil_div(pairs, slab_pairs),
          .class_stride = along.window.stride,
          .images = x.extent(0),
          .channels = x.channels(),
          .x_image_step = x.extent(1) * x.extent(2) * x_pitch};
}

Launcher bind_strips(Binder& binder, int node) {
  const ConvSite conv(binder, node);
  binder.use(conv.input().id());
  const BoundEpilogue epilogue(binder, conv);
  const plan::Buffer weights = packed_weights(binder, conv, "f32 [depth, pairs]", [](const Array& rows) {
    return transposed(padded(rows, round_up<int64_t>(rows.shape()[0], 2), rows.shape()[1]));
  });
  return [=](const Addresses& addresses, cudaStream_t stream) {
    StripArguments args = arguments_for(conv);
    args.x = static_cast<const uint32_t*>(conv.input().at(addresses).data);
    args.weights = as<float2>(weights);
    args.epilogue = epilogue.at(addresses);
    const int64_t threads = int64_t{args.images} * args.slabs.value() * args.strips.value() *
                            args.phases.value() * args.lines.value() * args.slab_pairs.value();
    launch(conv.storage() == DType::f16 ? depthwise_strips<DType::f16> : depthwise_strips<DType::bf16>,
           {blocks_for(threads), kThreads}, stream, args);
  };
}

bool takes(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node) {
  if (!is_depthwise(graph, node) || !is_short_float(storage_type(node.precision))) return false;
  const ir::Conv& op = *node.as<ir::Conv>();
  const Shape& y = graph.shape(node.outputs[0]);
  // Threads are counted in 32 bits, with those that idle in a short strip or slab.
  const int64_t most_threads =
      y[0] * (y[1] + op.window.dilation[0]) * (y[2] + op.window.dilation[1]) * (y[3] / 2 + kMostSlabPairs);
  return most_threads < INT32_MAX && element_count(graph.shape(node.inputs[ir::Conv::kX])) > 0;
}

Candidate offer(const Start& start) {
  return {{{start.node}, "depthwise_strips"},
          [node = start.node](Binder& binder) { return bind_strips(binder, node); }};
}

}  // namespace

const Family kStripDepthwise{only<offer>, takes, depthwise_input, depthwise_output};

}  // namespace darter::cuda
