// A MatMul on tensor cores. A thin or small one runs where its operands lie. For a large one, B is first
// copied into the scratch in the form of the GEMM's weights, and A as [products, M, K] unless it is dense
// already.
#include "cuda/choice/families.h"
#include "cuda/elementwise/copy.h"
#include "cuda/footprint.h"
#include "cuda/mma/gemm.h"
#include "cuda/mma/strided.h"

namespace darter::cuda {
namespace {

// Smaller products would leave most of a tile empty.
constexpr int64_t kLeastDepth = 8, kLeastMultiplications = 1 << 16;

bool takes(const Card& card, const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::MatMul>() == nullptr || !card.has_tensor_cores_for(node.precision)) return false;
  const Shape& y = graph.shape(node.outputs[0]);
  const int64_t depth = graph.shape(node.inputs[0]).back();
  const int64_t results = element_count(y);
  if (depth < kLeastDepth || results <= kLeastMultiplications / depth) return false;
  return results / std::min(y.back(), y[y.size() - 2]) <=
         kMaxBufferElements / round_up<int64_t>(depth, kMmaStepBytes);
}

// Whether moving its operands takes longer than its products do, or it is over in a few microseconds anyway.
bool is_thin(const ir::Graph& graph, const ir::Node& node) {
  constexpr int64_t kWidestThin = 96, kMostSmallMultiplications = 1 << 28;
  const Shape& y = graph.shape(node.outputs[0]);
  const int64_t depth = graph.shape(node.inputs[0]).back();
  return std::min({depth, y.back(), y[y.size() - 2]}) <= kWidestThin ||
         element_count(y) <= kMostSmallMultiplications / depth;
}

// Only a result of rows can be added up from parts of the depth.
plan::Demand output_demand(const Card& /*card*/, const ir::Graph& graph, const ir::Node& node,
                           int /*index*/) {
  constexpr int64_t kDeepestWhole = 256;
  const bool is_free = is_thin(graph, node) && graph.shape(node.inputs[0]).back() <= kDeepestWhole;
  return {is_free ? plan::Demand::Form::any : plan::Demand::Form::rows};
}

// One operand as [products, rows, depth].
struct Factor {
  Shape shape;
  Strides strides;
  int panel;              // See launch_pad_rows().
  size_t copy_bytes = 0;  // Zero where it is read as it is.

  Factor(const Site& site, int index, const MmaShape& product)
      : shape(site.output().shape()), panel(product.channels) {
    const Operand operand = site.input(index);
    const size_t rank = shape.size();
    std::copy(operand.shape().end() - 2, operand.shape().end(), shape.end() - 2);
    strides = broadcast_strides(operand.shape(), operand.strides(), shape);
    if (index == 1) {
      std::swap(shape[rank - 2], shape[rank - 1]);
      std::swap(strides[rank - 2], strides[rank - 1]);
      panel = kMmaStepBytes / size_of(product.dtype);
      copy_bytes = round_up<size_t>(product.weight_bytes(), plan::kBufferAlignment);
      return;
    }
    if (operand.dtype() == product.dtype && shape.back() == product.channels && is_dense(shape, strides) &&
        operand.starts_aligned())
      return;
    copy_bytes =
        round_up<size_t>(element_count(shape) / shape.back() * product.channels * size_of(product.dtype),
                         plan::kBufferAlignment);
  }
};

MmaShape shape_of(const Site& site) {
  const Shape& result = site.output().shape();
  const int rows = static_cast<int>(result[result.size() - 2]);
  const int columns = static_cast<int>(result.back());
  return {.dtype = storage_type(site.node().precision),
          .products = static_cast<int>(element_count(result) / rows / columns),
          .images = 1,
          .height = 1,
          .width = rows,
          .result_height = 1,
          .result_width = rows,
          .channels = round_up(site.input().channels(), kVector),
          .filters = columns};
}

Candidate candidate_for(const Card& card, const Site& chosen, const MmaShape& shape,
                        const MmaTiling& tiling) {
  const int node = chosen.index();
  const int rows = shape.width;
  const std::array factors{Factor(chosen, 0, shape), Factor(chosen, 1, shape)};

  const auto bind = [=](Binder& binder) -> Launcher {
    const Site site(binder, node);
    for (const ir::ValueId input : site.node().inputs) binder.use(input);
    return [=](const Addresses& addresses, cudaStream_t stream) {
      std::byte* scratch = addresses.scratch();
      std::array<Tensor, 2> dense{site.input(0).at(addresses), site.input(1).at(addresses)};
      for (int i = 0; i < 2; ++i) {
        if (factors[i].copy_bytes == 0) continue;
        launch_pad_rows(dense[i], factors[i].shape, factors[i].strides, {scratch, shape.dtype},
                        factors[i].panel, stream);
        dense[i].data = scratch;
        scratch += factors[i].copy_bytes;
      }
      const Operand y = site.output();
      launch_mma_gemm(shape, tiling,
                      {dense[0].data,
                       shape.channels,
                       rows * shape.channels,
                       dense[1].data,
                       {.y = y.at(addresses), .y_pitch = y.pitch()},
                       rows,
                       0,
                       y.has_aligned_rows(),
                       scratch,
                       site.backwards()},
                      stream);
    };
  };
  return {
      {{node}, tiling.name(), factors[0].copy_bytes + factors[1].copy_bytes + tiling.scratch_bytes(shape)},
      bind,
      tiling.microseconds(card, shape)};
}

Candidates offer(const Start& start) {
  Candidates candidates{strided_matmul(start.card, start.site())};
  candidates[0].pays = is_thin(start.layout.graph, start.site().node());
  if (!start.site().output().is_rows()) return candidates;
  const MmaShape shape = shape_of(start.site());
  for (const MmaTiling& tiling : MmaTiling::all_for(start.card, shape)) {
    candidates.push_back(candidate_for(start.card, start.site(), shape, tiling));
  }
  return candidates;
}

}  // namespace

const Family kMmaMatMul{offer, takes, kAnyStrides, output_demand};

}  // namespace darter::cuda
