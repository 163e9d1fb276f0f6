// A Norm takes in its neighbours: a Gather or copy of whole rows on either side, and one sum before or after
// it, and the rounding for a layer in 8 bits. That is all that stands between the GEMMs of a transformer with
// windows.
#include <algorithm>

#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/reduction/norm.h"

namespace darter::cuda {
namespace {

using ir::Residual;

// The nodes follow each other, so nothing else runs between them.
struct Fusion {
  int first, norm, last;
  int move = -1, sum = -1;
  bool rounds = false;  // The last node does.
  int addend = -1;      // Which input of the sum comes from outside the step.
};

bool has_vector_rows(const Operand& operand, int channels) {
  return !operand.shape().empty() && operand.channels() == channels && operand.has_vectors() &&
         operand.is_rows();
}

bool fits_registers(const Site& norm) {
  return norm.has_vectors() && norm.input().channels() <= kThreads * kNormVectorsPerThread * kVector;
}

// The rows of a tensor as parts and rows within them, if two strides walk them.
struct Parts {
  Shape shape;
  std::vector<Strides> strides;

  explicit Parts(const Operand& x)
      : shape(x.shape().begin(), x.shape().end() - 1), strides{{x.strides().begin(), x.strides().end() - 1}} {
    coalesce(shape, strides);
  }
};

bool moves_rows(const Site& site, int channels) {
  const auto* map = site.node().as<ir::Map>();
  const auto* gather = site.node().as<ir::Gather>();
  if (gather == nullptr && (map == nullptr || !map->links.empty())) return false;
  const Operand x = site.input();
  if (!x.has_vectors() || x.channels() != channels || !has_vector_rows(site.output(), channels)) return false;
  if (gather == nullptr) {
    return x.dtype() == site.output().dtype() && x.shape() == site.output().shape() &&
           Parts(x).shape.size() <= 2;
  }
  const Operand indices = site.input(1);
  if (!indices.constant() || indices.dtype() != DType::i32 || indices.stride(0) != 0) return false;
  return std::ranges::all_of(indices.constant().rows(0, 1).ints(), [&](int64_t index) {
    return index < x.extent(1) && (index >= 0 || gather->pads);
  });
}

bool adds_rows(const Site& site, int channels) {
  const auto* map = site.node().as<ir::Map>();
  if (map == nullptr || map->integer || map->dtype != DType::f32 || map->links.size() != 1 ||
      map->links[0].fn != ir::Fn::add || map->links[0].y != 1 || site.node().inputs.size() != 2) {
    return false;
  }
  return std::ranges::all_of(std::array{site.input(0), site.input(1), site.output()},
                             [&](const Operand& operand) {
                               return operand.size() == site.output().size() &&
                                      has_vector_rows(operand, channels) && is_short_float(operand.dtype());
                             });
}

class Finder {
 public:
  explicit Finder(const Start& start) : start_(start) {}

  std::optional<Fusion> find() const {
    Fusion fusion{start_.node, start_.node, start_.node};
    while (is_free(fusion.norm) && !site(fusion.norm).node().as<ir::Norm>() && fusion.norm < fusion.first + 2)
      ++fusion.norm;
    if (!is_free(fusion.norm) || !site(fusion.norm).node().as<ir::Norm>() ||
        !fits_registers(site(fusion.norm)))
      return std::nullopt;
    fusion.last = fusion.norm;
    const int channels = site(fusion.norm).input().channels();
    if (fusion.first < fusion.norm && !take_lead(fusion, channels)) return std::nullopt;
    take_next(fusion, channels);
    take_rounding(fusion, channels);
    return fusion.last > fusion.first ? std::optional(fusion) : std::nullopt;
  }

 private:
  Site site(int node) const { return {start_.layout, node}; }
  bool is_free(int node) const { return node < start_.taken.size() && !start_.taken[node]; }

  // The input through which the next node alone reads all of this one's result, or -1.
  int passes_on(int node) const {
    const Site next = site(node + 1);
    for (int i = 0; next.has_input(i); ++i) {
      if (are_same_elements(site(node).output(), next.input(i)))
        return site(node).only_reader() == node + 1 ? i : -1;
    }
    return -1;
  }

  bool take_lead(Fusion& fusion, int channels) const {
    const int before = fusion.norm - 1;
    if (!are_same_elements(site(before).output(), site(fusion.norm).input())) return false;
    if (adds_rows(site(before), channels)) {
      fusion.sum = before;
      fusion.addend = 1;
      if (before == fusion.first) return true;
      const int moved = passes_on(fusion.first);
      if (moved < 0) return false;
      fusion.addend = 1 - moved;
    } else if (before != fusion.first) {
      return false;
    }
    fusion.move = fusion.first;
    return moves_rows(site(fusion.first), channels);
  }

  void take_next(Fusion& fusion, int channels) const {
    const int next = fusion.norm + 1;
    if (!is_free(next) || fusion.sum >= 0) return;
    const bool adds = adds_rows(site(next), channels);
    // A Gather that repeats rows would have each normalised again.
    const bool gathers = fusion.move < 0 && site(next).node().as<ir::Gather>() &&
                         site(next).output().size() <= 2 * int64_t{site(next).input().size()} &&
                         moves_rows(site(next), channels);
    const int input = adds || gathers ? passes_on(fusion.norm) : -1;
    if (input < 0) return;
    if (adds && fusion.move >= 0 &&
        site(next).input(1 - input).shares_buffer_with(site(fusion.move).output()))
      return;
    fusion.last = (adds ? fusion.sum : fusion.move) = next;
    fusion.addend = 1 - input;
  }

  void take_rounding(Fusion& fusion, int channels) const {
    const int next = fusion.last + 1;
    if (!is_free(next)) return;
    const std::optional<plan::Quantising> map = match_quantising(site(next));
    const int input = map && site(next).output().channels() == channels ? passes_on(fusion.last) : -1;
    fusion.rounds = map && input >= 0 && site(next).input(input).id() == map->x;
    if (fusion.rounds) fusion.last = next;
  }

  const Start& start_;
};

Launcher bind_norm(Binder& binder, const Fusion& fusion) {
  const Site norm(binder, fusion.norm);
  const Operand x = Site(binder, fusion.first).input(), y = Site(binder, fusion.last).output();
  const auto& op = norm.op<ir::Norm>();
  const int rows = y.size() / y.channels();
  NormArguments fixed{.part_rows = rows,
                      .y_pitch = y.pitch(),
                      .rows = rows,
                      .channels = y.channels(),
                      .epsilon = op.epsilon,
                      .centred = op.centred,
                      .backwards = norm.backwards()};
  const Parts parts(x);
  fixed.x_pitch = static_cast<int>(parts.strides[0].back());
  plan::Buffer table;
  if (fusion.move >= 0 && Site(binder, fusion.move).node().as<ir::Gather>()) {
    const Site gather(binder, fusion.move);
    const bool leads = fusion.move < fusion.norm;
    const Array indices = gather.input(1).constant().rows(0, 1);
    table = derived_constant(binder, "rows", {indices}, [&] { return indices.dense(); });
    fixed.part_rows = indices.size();
    if (leads) fixed.x_pitch = x.stride(1);
    fixed.part_pitch = leads ? x.stride(0) : gather.input().extent(1) * fixed.x_pitch;
    fixed.pads_result = !leads;
  } else if (parts.shape.size() == 2) {
    fixed.part_rows = parts.shape[1];
    fixed.part_pitch = static_cast<int>(parts.strides[0][0]);
  }
  const std::optional<Operand> addend =
      fusion.sum >= 0 ? std::optional(Site(binder, fusion.sum).input(fusion.addend)) : std::nullopt;
  if (addend) {
    binder.use(addend->id());
    fixed.addend_pitch = addend->pitch();
    fixed.order = fusion.sum < fusion.norm ? Residual::before : Residual::after;
  }
  binder.use(x.id());
  const plan::Buffer scale = float_constant(binder, norm.input(ir::Norm::kScale).constant());
  const plan::Buffer bias = float_constant(binder, norm.input(ir::Norm::kBias).constant());
  const std::optional<plan::Quantising> map =
      fusion.rounds ? match_quantising({binder, fusion.last}) : std::nullopt;
  const std::function<Rounding()> rounding = map ? bind_rounding(binder, *map) : nullptr;
  return [=](const Addresses& addresses, cudaStream_t stream) {
    NormArguments args = fixed;
    if (rounding) args.rounding = rounding();
    args.x = x.at(addresses);
    args.y = y.at(addresses);
    args.table = as<int>(table);
    args.scale = as<float>(scale);
    args.bias = as<float>(bias);
    if (addend) args.addend = addend->at(addresses);
    // It has no address if only this step sees it.
    if (fusion.first < fusion.norm) args.kept = norm.input().at(addresses);
    args.kept_pitch = norm.input().pitch();
    launch_norm(args, fits_registers(norm), stream);
  };
}

Candidate candidate_for(const Start& start, const Fusion& fusion) {
  plan::Step step{{}, fits_registers({start.layout, fusion.norm}) ? "norm_vectors" : "norm_elements"};
  for (int node = fusion.first; node <= fusion.last; ++node) step.nodes.push_back(node);
  step.kernel += std::string(fusion.move >= 0 ? "+rows" : "") + (fusion.sum >= 0 ? "+add" : "") +
                 (fusion.rounds ? "+u8" : "");
  return {std::move(step), [=](Binder& binder) { return bind_norm(binder, fusion); }};
}

Candidate offer_alone(const Start& start) {
  return candidate_for(start, {start.node, start.node, start.node});
}

Candidates offer_fused(const Start& start) {
  const std::optional<Fusion> fusion = Finder(start).find();
  return fusion ? Candidates{candidate_for(start, *fusion)} : Candidates{};
}

}  // namespace

const Family kNorm{only<offer_alone>, takes_every<ir::Norm>, kRows, kRows};
const Family kFusedNorm{offer_fused};

}  // namespace darter::cuda
