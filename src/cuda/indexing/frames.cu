// Frames, where the Conv after it cannot read through it. A thread makes one vector of an output pixel.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/indexing.cuh"

namespace darter::cuda {
namespace {

struct FramesArguments {
  Tensor x, y;
  int x_strides[5], y_pitch;
  ir::Frames::Axis window;
  int frames, width;  // Of x's clips, and of y's rows.
  Divisor positions, channels;
  PixelIndexer indexer;
  int count;
};

// Without kVectors, each element is read by itself, from any layout.
template <bool kVectors>
__global__ void __launch_bounds__(kThreads) frames_kernel(const __grid_constant__ FramesArguments args) {
  const auto at = args.indexer.locate(thread_index());
  int clip = at.image;
  const int position = args.positions.peel(clip);
  const int* strides = args.x_strides;
  const int start = clip * strides[0] + at.row * strides[2] + at.column * strides[3];
  begin_kernel();
  if (thread_index() >= args.count) return;

  constexpr int kWidth = kVectors ? kVector : 1;
  float values[kVector] = {};
#pragma unroll
  for (int i = 0; i < kVector; i += kWidth) {
    int tap = at.run * kVector + i;
    const int channel = args.channels.peel(tap);
    const int frame = args.window.source(position, tap);
    if (tap < args.window.size && frame >= 0 && frame < args.frames)
      load_floats<kWidth>(args.x, start + frame * strides[1] + channel * strides[4], values + i);
  }
  store_some(args.y, at.pixel * args.y_pitch + at.run * kVector, args.width - at.run * kVector, values);
}

void enqueue_frames(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const auto& op = site.op<ir::Frames>();
  const Operand x = site.input(), y = site.output();
  const int runs = ceil_div(y.channels(), kVector);
  const FramesArguments args{x.at(addresses),
                             y.at(addresses),
                             {x.stride(0), x.stride(1), x.stride(2), x.stride(3), x.stride(4)},
                             y.pitch(),
                             op.window,
                             x.extent(1),
                             y.channels(),
                             op.count,
                             x.channels(),
                             {y.extent(1), y.extent(2), runs},
                             y.size() / y.channels() * runs};
  launch(x.has_vectors() ? frames_kernel<true> : frames_kernel<false>, {blocks_for(args.count), kThreads},
         stream, args);
}

Candidate offer_frames(const Start& start) { return plain_step(start.node, "frames", enqueue_frames); }

plan::Demand output_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node,
                           int /*index*/) {
  const DType dtype = graph.dtype(node.outputs[0]);
  return {plan::Demand::Form::rows, kVector * size_of(dtype), dtype};
}

}  // namespace

const Family kFrames{only<offer_frames>, takes_every<ir::Frames>, kAnyStrides, output_demand};

}  // namespace darter::cuda
