#include "cuda/hopper/integer/term.h"

#include <numeric>

#include "base/format.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/tensor_map.h"

namespace darter::cuda {
namespace {

constexpr int kMostKinds = 64;  // Of windows. See Borders.

struct Term {
  ConvSite conv;
  std::array<Borders, 2> borders;

  explicit Term(const ConvSite& site) : conv(site) {
    for (int axis = 0; axis < 2; ++axis) {
      Borders& own = borders[axis] = {0, results(axis)};
      if (conv.x_zero() == 0) continue;
      while (own.before < own.after && !meets_image(axis, own.before, 0)) ++own.before;
      while (own.before < own.after && !meets_image(axis, own.after - 1, conv.window().size[axis] - 1))
        --own.after;
    }
  }

  int results(int axis) const { return static_cast<int>(axis == 0 ? conv.sizes().p : conv.sizes().q); }
  int kinds(int axis) const { return borders[axis].kind_of(results(axis)); }
  int taps() const { return conv.window().size[0] * conv.window().size[1]; }
  int filters() const { return conv.group_filters(); }
  int padded_filters() const { return round_up(filters(), kWidestTile); }

  bool meets_image(int axis, int result, int tap) const {
    const ir::Window& window = conv.window();
    const int64_t source =
        int64_t{result} * window.stride[axis] - window.pad_begin[axis] + int64_t{tap} * window.dilation[axis];
    return source >= 0 && source < (axis == 0 ? conv.sizes().h : conv.sizes().w);
  }
};

Array pack_starts(const Term& term) {
  const Array weights = term.conv.weights().dense();
  const int channels = term.conv.group_channels(), columns = term.conv.window().size[1];
  const Array starts = Array::full(DType::i32, {term.kinds(0), term.kinds(1), term.padded_filters()}, 0);
  const auto first_of = [&](int axis, int kind) {
    const Borders& borders = term.borders[axis];
    return kind <= borders.before ? kind : borders.after + kind - borders.before - 1;
  };
  const int8_t* from = weights.values<const int8_t>().data();
  for (int filter = 0; filter < term.filters(); ++filter) {
    for (int tap = 0; tap < term.taps(); ++tap, from += channels) {
      const int sum = term.conv.x_zero() * std::accumulate(from, from + channels, 0);
      for (int kind = 0; kind < term.kinds(0) * term.kinds(1); ++kind) {
        if (term.meets_image(0, first_of(0, kind / term.kinds(1)), tap / columns) &&
            term.meets_image(1, first_of(1, kind % term.kinds(1)), tap % columns)) {
          starts.values<int32_t>()[kind * term.padded_filters() + filter] -= sum;
        }
      }
    }
  }
  return starts;
}

Array pack_factors(const Term& term, float share) {
  const Array factors = Array::full(DType::f32, {2 * term.padded_filters()}, 0);
  const std::vector<float> scales = term.conv.scale().floats(), biases = term.conv.bias().floats();
  for (int filter = 0; filter < term.filters(); ++filter) {
    float* to = &factors.values<float>()[2 * filter - filter % kLaneFilters];
    to[0] = scales[filter] * share;
    to[kLaneFilters] = biases[filter] * share;
  }
  return factors;
}

}  // namespace

bool suits_hopper_integers(const Site& site) {
  const auto* op = site.node().as<ir::Conv>();
  if (op == nullptr || !op->integer || op->groups > 1 || !fits_im2col(op->window) ||
      site.output().dtype() == DType::f32)
    return false;
  const Term term{ConvSite(site)};
  return int64_t{term.kinds(0)} * term.kinds(1) <= kMostKinds;
}

IntegerForm form_of(const Epilogue& epilogue) {
  const DType residual = epilogue.residual.dtype;
  if (epilogue.y.dtype == DType::f16 && epilogue.activation.fn == ir::Fn::identity) {
    if (!epilogue.has_residual()) return IntegerForm::floats;
    if (residual == DType::f16) return IntegerForm::added_floats;
  }
  if (epilogue.y.dtype != DType::u8) return IntegerForm::general;
  if (epilogue.saturates) {
    if (!epilogue.has_residual()) return IntegerForm::relu;
    if (residual == DType::u8) return IntegerForm::relu_of_u8;
    if (residual == DType::f16) return IntegerForm::relu_of_f16;
  }
  if (takes_halves(epilogue.activation)) {
    if (!epilogue.has_residual()) return IntegerForm::silu;
    if (epilogue.order == ir::Residual::after && residual == DType::u8) return IntegerForm::silu_and_u8;
    if (epilogue.order == ir::Residual::before && residual == DType::f16) return IntegerForm::silu_of_f16;
  }
  return epilogue.kind == Epilogue::Kind::gelu ? IntegerForm::gelu : IntegerForm::general;
}

BoundTerm::BoundTerm(Binder& binder, const ConvSite& conv) {
  const Term own(conv);
  binder.use(conv.input().id());
  const float share = takes_halves(conv.op().activation) ? 0.5F : 1;
  factors = derived_constant(binder, text("hopper factors {}", share), {conv.scale(), conv.bias()},
                             [&] { return pack_factors(own, share); });
  if (conv.x_zero() != 0) {
    const ir::Window& window = conv.window();
    std::string form = text("hopper starts {}", conv.x_zero());
    for (int axis = 0; axis < 2 && !window.is_pointwise(); ++axis) {
      form += text(" {} {} {} {} {}", own.results(axis), axis == 0 ? conv.sizes().h : conv.sizes().w,
                   window.stride[axis], window.dilation[axis], window.pad_begin[axis]);
    }
    starts = derived_weights(binder, conv, form, [&] { return pack_starts(own); });
  }
  term = {as<float>(factors), as<int>(starts), own.results(0), own.results(1),
          own.borders[0],     own.borders[1],  own.kinds(1),   IntegerForm::floats};
}

}  // namespace darter::cuda
