#include "cuda/common/prologue.h"

#include <algorithm>
#include <cmath>

#include "cuda/common/weights.h"

namespace darter::cuda {
namespace {

using ir::Fn;

bool is_by_channel(const Operand& operand, int channels) {
  if (!operand.constant() || operand.size() != channels || operand.channels() != channels) return false;
  // They are rounded to 16 bits, so they must lie well within the range of f16.
  float largest = 0;
  for (const float value : operand.constant().floats()) largest = std::max(largest, std::abs(value));
  return largest == 0 || (largest > 1e-3F && largest < 1e4F);
}

bool are_gates(const Operand& gates, const Operand& x) {
  const int images = gates.size() / x.channels();
  return !gates.constant() && gates.dtype() == x.dtype() && gates.has_vectors() && gates.is_rows() &&
         gates.channels() == x.channels() &&
         (images == 1 || (gates.shape().size() == x.shape().size() && gates.extent(0) == images)) &&
         x.size() / gates.size() >= kFewestScaledPixels;
}

}  // namespace

std::optional<Scaling> Scaling::at(const Site& map) {
  const auto* op = map.node().as<ir::Map>();
  if (op == nullptr || op->integer || op->dtype != DType::f32 || op->links.empty() ||
      !map.output().has_vectors())
    return std::nullopt;
  Scaling found(map);
  auto link = op->links.begin();
  const auto takes = [&](Fn fn) { return link != op->links.end() && link->fn == fn; };
  if (takes(Fn::mul)) found.factors_ = link++->y;
  if (takes(Fn::add)) found.shifts_ = link++->y;
  if (takes(Fn::relu) || takes(Fn::clip)) {
    found.low_ = takes(Fn::clip) ? link->a : 0;
    if (takes(Fn::clip)) found.high_ = link->b;
    ++link;
  }
  if (link != op->links.end()) return std::nullopt;
  if (found.factors_ > 0 && map.input().size() < map.output().size()) std::swap(found.image_, found.factors_);

  const Operand x = found.image();
  if (x.shape() != map.output().shape() || !x.has_vectors() || !x.is_rows()) return std::nullopt;
  const auto suits = [&](int input) { return input < 0 || is_by_channel(map.input(input), x.channels()); };
  const bool gated = op->links.size() == 1 && found.factors_ >= 0 && are_gates(map.input(found.factors_), x);
  return gated || (suits(found.factors_) && suits(found.shifts_)) ? std::optional(found) : std::nullopt;
}

int Scaling::pixels_alike() const {
  const bool gated = factors_ >= 0 && !map_.input(factors_).constant();
  return image().size() / (gated ? map_.input(factors_).size() : image().channels());
}

std::function<Prologue(const Addresses&)> Scaling::bind(Binder& binder) const {
  const Operand x = image();
  if (factors_ >= 0 && !map_.input(factors_).constant()) {
    return
        [gates = map_.input(factors_), x, pixels = pixels_alike()](const Addresses& addresses) -> Prologue {
          return {.factors = gates.at(addresses).data,
                  .factor_pitch = gates.pitch(),
                  .channels = x.channels(),
                  .image_pixels = pixels};
        };
  }
  const auto table = [&](int input, float otherwise) {
    const Array source = input >= 0 ? map_.input(input).constant()
                                    : Array::full(DType::f32, {1}, otherwise).view({x.channels()}, {0});
    return derived_constant(binder, std::string(name_of(x.dtype())), {source},
                            [&] { return source.to(x.dtype()); });
  };
  return [factors = table(factors_, 1), shifts = table(shifts_, 0), low = low_, high = high_,
          x](const Addresses& /*addresses*/) -> Prologue {
    return {factors.get(), shifts.get(), low, high, 0, x.channels(), x.size() / x.channels()};
  };
}

}  // namespace darter::cuda
