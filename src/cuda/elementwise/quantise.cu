// Rounds rows of 16-bit floats, or of u8 on another grid, to u8. A thread takes several vectors, a block's
// width apart, and loads them all before it works on the first. There are no barriers.
#include "cuda/choice/families.h"
#include "cuda/common/indexing.cuh"
#include "cuda/common/weights.h"
#include "cuda/elementwise/rounding.cuh"

namespace darter::cuda {
namespace {

constexpr int kVectorsOfAThread = 4;

struct QuantiseArguments {
  Tensor x, y;
  int x_pitch, y_pitch, vectors;
  Divisor row_vectors;
  ir::Grid from;
  Rounding rounding;
  bool backwards;
};

__global__ void __launch_bounds__(kThreads) quantise_rows(const __grid_constant__ QuantiseArguments args) {
  const auto each = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kVectorsOfAThread; ++i) {
      int row =
          (block_index(args.backwards) * kVectorsOfAThread + i) * kThreads + static_cast<int>(threadIdx.x);
      if (row >= args.vectors) continue;
      const int channel = args.row_vectors.peel(row) * kVector;
      visit(i, row, channel);
    }
  };
  begin_kernel();
  uint4 fetched[kVectorsOfAThread];
  each([&](int i, int row, int channel) {
    const int index = row * args.x_pitch + channel;
    if (args.from) {
      const uint2 bits = reinterpret_cast<const uint2&>(element<uint8_t>(args.x, index));
      fetched[i] = {bits.x, bits.y};
    } else {
      fetched[i] = reinterpret_cast<const uint4&>(element<uint16_t>(args.x, index));
    }
  });
  each([&](int i, int row, int channel) {
    float values[kVector];
    if (args.from.is_f8()) {
      unpack_f8({fetched[i].x, fetched[i].y}, args.from.step, values);
    } else if (args.from) {
      unpack_steps({fetched[i].x, fetched[i].y}, args.from, values);
    } else if (args.x.dtype == DType::f16) {
      unpack_vector<DType::f16>(fetched[i], values);
    } else {
      unpack_vector<DType::bf16>(fetched[i], values);
    }
    store_rounded(args.rounding, args.y, row * args.y_pitch + channel, channel, values);
  });
}

Candidates offer(const Start& start) {
  const std::optional<plan::Quantising> map = match_quantising(start.site());
  if (!map) return {};
  const auto bind = [map = *map, node = start.node](Binder& binder) -> Launcher {
    const Site site(binder, node);
    const Operand x(site.layout(), map.x), y = site.output();
    binder.use(x.id());
    return [=, rounding = bind_rounding(binder, map)](const Addresses& addresses, cudaStream_t stream) {
      const int vectors = y.size() / kVector;
      launch(quantise_rows, {blocks_for(ceil_div(vectors, kVectorsOfAThread)), kThreads}, stream,
             {x.at(addresses), y.at(addresses), x.pitch(), y.pitch(), vectors, y.channels() / kVector,
              map.from, rounding(), site.backwards()});
    };
  };
  return {{{{start.node}, "quantise_rows"}, bind}};
}

}  // namespace

std::optional<plan::Quantising> match_quantising(const Site& site) {
  const std::optional<plan::Quantising> map = plan::match_quantising(site.layout(), site.node());
  if (!map || map->images > 1 || (map->factors >= 0 && !site.layout().graph.constant(map->factors)))
    return std::nullopt;
  const Operand x(site.layout(), map->x), y = site.output();
  // An f32 keeps the exact division of QuantizeLinear.
  const bool fits = x.dtype() != DType::f32 && y.channels() % kVector == 0 && x.is_rows() && y.is_rows() &&
                    x.has_aligned_rows() && y.has_aligned_rows();
  return fits ? map : std::nullopt;
}

int rounding_after(const Start& start, int node) {
  const ir::ValueId result = Site(start.layout, node).output().id();
  const int reader = start.layout.sole_reader(result);
  if (reader < 0 || start.taken[reader]) return -1;
  const std::optional<plan::Quantising> map = match_quantising({start.layout, reader});
  return map && map->x == result && !map->to.is_f8() ? reader : -1;
}

std::function<Rounding()> bind_rounding(Binder& binder, const plan::Quantising& map) {
  const plan::Buffer factors =
      map.factors >= 0 ? float_constant(binder, binder.layout().graph.constant(map.factors)) : nullptr;
  return [=] { return Rounding{as<float>(factors), 1 / map.to.step, map.to.zero}; };
}

const Family kQuantise{offer};

}  // namespace darter::cuda
