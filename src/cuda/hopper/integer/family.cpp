// Offers the 8-bit GEMM for the convolutions that kMmaConv laid out.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/gemm_arguments.h"
#include "cuda/hopper/integer/gemm.h"

namespace darter::cuda {
namespace {

constexpr int kMostKinds = 64;  // Of windows. See Borders.

struct Problem {
  GemmTerm conv;
  int x_zero;
  std::array<Borders, 2> borders;

  explicit Problem(const Site& site)
      : conv(ConvSite(site)), x_zero(conv.op().integer.value_or(ir::Conv::Integer{}).x_zero) {
    for (int axis = 0; axis < 2; ++axis) {
      Borders& own = borders[axis] = {0, results(axis)};
      if (x_zero == 0) continue;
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

Array pack_weights(const Problem& problem) {
  const Array weights = problem.conv.weights().dense();
  const Array packed = Array::full(DType::i8, {problem.conv.steps(), problem.padded_filters(), kRowBytes}, 0);
  const std::byte* from = weights.data();
  for (int filter = 0; filter < problem.filters(); ++filter) {
    const int row = column_of(filter);
    for (int tap = 0; tap < problem.taps(); ++tap) {
      for (int channel = 0; channel < problem.conv.group_channels(); channel += 16, from += 16) {
        const int64_t step = tap * problem.conv.tap_steps() + channel / kRowBytes;
        std::copy_n(from, 16,
                    packed.data() + (step * problem.padded_filters() + row) * kRowBytes +
                        (channel % kRowBytes ^ row % 8 * 16));
      }
    }
  }
  return packed;
}

Array pack_starts(const Problem& problem) {
  const Array weights = problem.conv.weights().dense();
  const int channels = problem.conv.group_channels(), columns = problem.conv.window().size[1];
  const Array starts =
      Array::full(DType::i32, {problem.kinds(0), problem.kinds(1), problem.padded_filters()}, 0);
  const auto first_of = [&](int axis, int kind) {
    const Borders& borders = problem.borders[axis];
    return kind <= borders.before ? kind : borders.after + kind - borders.before - 1;
  };
  const int8_t* from = weights.values<const int8_t>().data();
  for (int filter = 0; filter < problem.filters(); ++filter) {
    for (int tap = 0; tap < problem.taps(); ++tap, from += channels) {
      const int sum = problem.x_zero * std::accumulate(from, from + channels, 0);
      for (int kind = 0; kind < problem.kinds(0) * problem.kinds(1); ++kind) {
        if (problem.meets_image(0, first_of(0, kind / problem.kinds(1)), tap / columns) &&
            problem.meets_image(1, first_of(1, kind % problem.kinds(1)), tap % columns)) {
          starts.values<int32_t>()[kind * problem.padded_filters() + filter] -= sum;
        }
      }
    }
  }
  return starts;
}

Array pack_factors(const Problem& problem) {
  const Array factors = Array::full(DType::f32, {2 * problem.padded_filters()}, 0);
  const std::vector<float> scales = problem.conv.scale().floats(), biases = problem.conv.bias().floats();
  for (int filter = 0; filter < problem.filters(); ++filter) {
    float* to = &factors.values<float>()[2 * filter - filter % kLaneFilters];
    to[0] = scales[filter];
    to[kLaneFilters] = biases[filter];
  }
  return factors;
}

IntegerForm form_of(const Epilogue& epilogue) {
  using Kind = Epilogue::Kind;
  const bool clamps = epilogue.kind == Kind::clamp || epilogue.kind == Kind::add_and_clamp;
  const DType residual = epilogue.residual.dtype;
  if (epilogue.y.dtype == DType::f16 && epilogue.activation.fn == ir::Fn::identity) {
    if (!epilogue.has_residual()) return IntegerForm::floats;
    if (residual == DType::f16) return IntegerForm::added_floats;
  }
  if (epilogue.y.dtype != DType::u8) return IntegerForm::general;
  if (clamps && epilogue.y_zero == 0 && epilogue.low <= 0 && epilogue.high * epilogue.y_per_step > 254.5F) {
    if (!epilogue.has_residual()) return IntegerForm::relu;
    if (residual == DType::u8) return IntegerForm::relu_of_u8;
    if (residual == DType::f16) return IntegerForm::relu_of_f16;
  }
  return epilogue.kind == Kind::silu   ? IntegerForm::silu
         : epilogue.kind == Kind::gelu ? IntegerForm::gelu
                                       : IntegerForm::general;
}

ImageView in_pairs(ImageView image) {
  image.c /= 2;
  image.pitch /= 2;
  return image;
}

CUtensorMap pieces_map(const Card& card, const Tensor& tensor, ImageView image, int pitch) {
  image.pitch = pitch;
  return tensor.dtype == DType::u8
             ? matrix_map(card, tensor.data, in_pairs(image), kPieceRows, kPieceColumns / 2)
             : matrix_map(card, tensor.data, image, kPieceRows);
}

Launcher bind_integer(const Card& card, Binder& binder, int node, const Tiling& tiling) {
  const Problem problem(Site(binder, node));
  const GemmTerm& conv = problem.conv;
  binder.use(conv.input().id());
  const BoundEpilogue epilogue(binder, conv);
  const plan::Buffer weights =
      derived_weights(binder, conv, "hopper integer", [&] { return pack_weights(problem); });
  const plan::Buffer factors = derived_constant(binder, "hopper factors", {conv.scale(), conv.bias()},
                                                [&] { return pack_factors(problem); });
  plan::Buffer starts;
  if (problem.x_zero != 0) {
    const ir::Window& window = conv.window();
    std::string form = text("hopper starts {}", problem.x_zero);
    for (int axis = 0; axis < 2 && !window.is_pointwise(); ++axis) {
      form += text(" {} {} {} {} {}", problem.results(axis), axis == 0 ? conv.sizes().h : conv.sizes().w,
                   window.stride[axis], window.dilation[axis], window.pad_begin[axis]);
    }
    starts = derived_weights(binder, conv, form, [&] { return pack_starts(problem); });
  }
  return [=](const Addresses& addresses, cudaStream_t stream) {
    const GemmTerm& site = problem.conv;
    IntegerArguments arguments{.factors = as<float>(factors),
                               .starts = as<int>(starts),
                               .starts_pitch = problem.padded_filters(),
                               .rows = problem.borders[0],
                               .columns = problem.borders[1],
                               .column_kinds = problem.kinds(1)};
    GemmArguments& gemm = arguments.gemm;
    gemm.sources[0] = source_of(card, site.input().at(addresses).data, in_pairs(site.in()), site.window(),
                                site.tap_steps(), tiling.shape().rows);
    gemm.weights = weights.get();
    gemm.step_bytes = problem.padded_filters() * kRowBytes;
    gemm.pixels = static_cast<int>(site.out().pixels());
    gemm.filters = problem.filters();
    gemm.steps = site.steps();
    gemm.height = problem.results(0);
    gemm.width = problem.results(1);
    const Epilogue& bound = gemm.epilogue = epilogue.at(addresses);
    arguments.form = form_of(bound);
    gemm.output_map = pieces_map(card, bound.y, site.out(), bound.y_pitch);
    if (bound.has_residual())
      gemm.residual_map = pieces_map(card, bound.residual, site.out(), bound.residual_pitch);
    set_tiling(gemm, GemmProblem::of(site), tiling, site.backwards());
    launch_integer_gemm(tiling.variant, site.group_channels() <= kRowBytes / 2, arguments, tiling.blocks,
                        stream);
  };
}

Candidates offer(const Start& start) {
  const auto* op = start.site().node().as<ir::Conv>();
  if (!start.card.hopper_kernels || op == nullptr || !op->integer || op->groups > 1 ||
      !fits_im2col(op->window) || start.site().output().dtype() == DType::f32)
    return {};
  const Problem problem(start.site());
  if (int64_t{problem.kinds(0)} * problem.kinds(1) > kMostKinds) return {};
  // A step takes as long as one of the GEMM in 16 bits.
  const GemmProblem gemm = GemmProblem::of(problem.conv);
  Candidates candidates;
  for (const Tiling& tiling : tilings_of(start.card, gemm)) {
    const GemmVariant& shape = tiling.shape();
    if (!has_integer_kernel(shape) || tiling.deep) continue;
    candidates.push_back(
        {{{start.node}, text("hopper_int8_{}x{}_x{}", shape.rows, shape.columns, tiling.cluster)},
         [card = start.card, node = start.node, tiling](Binder& binder) {
           return bind_integer(card, binder, node, tiling);
         },
         microseconds_of(start.card, gemm, tiling)});
  }
  return candidates;
}

}  // namespace

const Family kHopperInteger{offer};

}  // namespace darter::cuda
