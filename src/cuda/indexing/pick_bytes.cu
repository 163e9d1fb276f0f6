// Max-pools and nearest Resizes of u8. A thread takes 4 or 16 channels of one result, and there are no
// barriers.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/window.cuh"

namespace darter::cuda {
namespace {

struct PickArguments {
  const std::byte* x;
  std::byte* y;
  int x_pitch, y_pitch, count;
  Divisor runs, width, height;  // Of the result.
  WindowAxis rows, columns;
  const int *source_rows, *source_columns;  // Of a Resize, whose windows are one pixel.
};

template <int kWords>
struct alignas(4 * kWords) Run {
  uint32_t words[kWords];
};

// The first of a window's sources that lies in the image, and a bound beyond the last.
__device__ __forceinline__ int2 sources_inside(const WindowAxis& axis, int position) {
  int first = axis.source(position, 0);
  while (first < 0) first += axis.dilation;
  return {first, min(axis.source(position, axis.size - 1) + 1, axis.extent)};
}

template <int kWords, int kTapsAtOnce>
__global__ void __launch_bounds__(kThreads) pick_bytes(const __grid_constant__ PickArguments args) {
  int pixel = thread_index();
  begin_kernel();
  if (pixel >= args.count) return;
  const int channel = args.runs.peel(pixel) * 4 * kWords;
  int image = pixel;
  const int column = args.width.peel(image), row = args.height.peel(image);
  const auto source = [&](int y, int x) {
    const int index = ((image * args.rows.extent + y) * args.columns.extent + x) * args.x_pitch + channel;
    return *reinterpret_cast<const Run<kWords>*>(args.x + index);
  };
  auto& result = *reinterpret_cast<Run<kWords>*>(args.y + pixel * args.y_pitch + channel);
  if (args.source_rows != nullptr) {
    result = source(args.source_rows[row], args.source_columns[column]);
    return;
  }
  // No instruction compares four bytes, but the high byte of each half decides a comparison of halves.
  Run<kWords> even{}, odd{};
  const int2 down = sources_inside(args.rows, row), across = sources_inside(args.columns, column);
#pragma unroll 1
  for (int y = down.x; y < down.y; y += args.rows.dilation) {
#pragma unroll 1
    for (int first = across.x; first < across.y; first += kTapsAtOnce * args.columns.dilation) {
      Run<kWords> runs[kTapsAtOnce];
#pragma unroll
      for (int tap = 0; tap < kTapsAtOnce; ++tap) {
        const int x = first + tap * args.columns.dilation;
        runs[tap] = source(y, x < across.y ? x : first);
      }
#pragma unroll
      for (int i = 0; i < kTapsAtOnce * kWords; ++i) {
        const uint32_t word = runs[i / kWords].words[i % kWords];
        even.words[i % kWords] = __vmaxu2(even.words[i % kWords], word << 8);
        odd.words[i % kWords] = __vmaxu2(odd.words[i % kWords], word);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kWords; ++i) even.words[i] = __byte_perm(even.words[i], odd.words[i], 0x7351);
  result = even;
}

int run_bytes(int64_t channels) { return channels % 16 == 0 ? 16 : 4; }

void enqueue(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const Operand x = site.input(), y = site.output();
  const auto* pool = site.node().as<ir::Pool>();
  const ir::Window window = pool != nullptr ? pool->window : ir::Window{};
  const auto table = [&](int input) {
    return pool != nullptr ? nullptr : static_cast<const int*>(site.input(input).at(addresses).data);
  };
  const int bytes = run_bytes(y.channels()), count = y.size() / bytes;
  const auto kernel = bytes == 4            ? pick_bytes<1, 3>
                      : window.size[1] <= 3 ? pick_bytes<4, 3>
                                            : pick_bytes<4, 5>;
  launch(kernel, {blocks_for(count), kThreads}, stream,
         {static_cast<const std::byte*>(x.at(addresses).data), static_cast<std::byte*>(y.at(addresses).data),
          x.pitch(), y.pitch(), count, y.channels() / bytes, y.extent(2), y.extent(1),
          WindowAxis::of(window, 0, x.extent(1)), WindowAxis::of(window, 1, x.extent(2)),
          table(ir::Resize::kRows), table(ir::Resize::kColumns)});
}

Candidate offer(const Start& start) { return plain_step(start.node, "pick_u8", enqueue); }

bool takes(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node) {
  return (node.as<ir::Pool>() != nullptr || node.as<ir::Resize>() != nullptr) &&
         graph.dtype(node.inputs[0]) == DType::u8;
}

plan::Demand operand_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node, int index) {
  if (index > 0) return {};
  return {plan::Demand::Form::rows, run_bytes(graph.shape(node.inputs[0]).back())};
}

}  // namespace

const Family kPickBytes{only<offer>, takes, operand_demand, operand_demand};

}  // namespace darter::cuda
