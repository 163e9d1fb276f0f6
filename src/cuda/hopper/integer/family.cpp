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

struct Term {
  GemmTerm conv;
  std::array<Borders, 2> borders;

  explicit Term(const GemmTerm& site) : conv(site) {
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

Array pack_weights(const GemmProblem& problem) {
  const int padded_filters = round_up(problem.filters(), kWidestTile);
  const Array packed = Array::full(DType::i8, {problem.steps(), padded_filters, kRowBytes}, 0);
  int64_t first_step = 0;
  for (const GemmTerm& conv : problem.terms) {
    const Array weights = conv.weights().dense();
    const std::byte* from = weights.data();
    for (int filter = 0; filter < problem.filters(); ++filter) {
      const int row = column_of(filter);
      for (int tap = 0; tap < conv.steps(); tap += conv.tap_steps()) {
        for (int channel = 0; channel < conv.group_channels(); channel += 16, from += 16) {
          const int64_t step = first_step + tap + channel / kRowBytes;
          std::copy_n(from, 16,
                      packed.data() + (step * padded_filters + row) * kRowBytes +
                          (channel % kRowBytes ^ row % 8 * 16));
        }
      }
    }
    first_step += conv.steps();
  }
  return packed;
}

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

Array pack_factors(const Term& term) {
  const Array factors = Array::full(DType::f32, {2 * term.padded_filters()}, 0);
  const std::vector<float> scales = term.conv.scale().floats(), biases = term.conv.bias().floats();
  for (int filter = 0; filter < term.filters(); ++filter) {
    float* to = &factors.values<float>()[2 * filter - filter % kLaneFilters];
    to[0] = scales[filter];
    to[kLaneFilters] = biases[filter];
  }
  return factors;
}

IntegerForm form_of(const Epilogue& epilogue) {
  using Kind = Epilogue::Kind;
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
  return epilogue.kind == Kind::silu   ? IntegerForm::silu
         : epilogue.kind == Kind::gelu ? IntegerForm::gelu
                                       : IntegerForm::general;
}

ImageView in_pairs(ImageView image) {
  image.c /= 2;
  image.pitch /= 2;
  return image;
}

CUtensorMap pieces_map(const Card& card, const Tensor& tensor, ImageView image, int pitch,
                       const Tiling& tiling) {
  const int row_bytes = std::min(tiling.shape().columns, kRowBytes);
  image.pitch = pitch;
  return tensor.dtype == DType::u8 ? matrix_map(card, tensor.data, in_pairs(image), kPieceRows, row_bytes / 2)
                                   : matrix_map(card, tensor.data, image, kPieceRows);
}

// A term, with its constants on the device.
struct BoundTerm {
  IntegerTerm term;
  plan::Buffer factors, starts;

  BoundTerm(Binder& binder, const Term& own) {
    const GemmTerm& conv = own.conv;
    binder.use(conv.input().id());
    factors = derived_constant(binder, "hopper factors", {conv.scale(), conv.bias()},
                               [&] { return pack_factors(own); });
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
};

Launcher bind_integer(const Card& card, Binder& binder, const GemmProblem& problem, const Tiling& tiling) {
  std::vector<BoundTerm> terms;
  std::vector<Array> sources;
  for (const GemmTerm& conv : problem.terms) {
    terms.emplace_back(binder, Term(conv));
    sources.push_back(conv.weights());
  }
  const plan::Buffer weights =
      derived_constant(binder, "hopper integer", sources, [&] { return pack_weights(problem); });
  const BoundEpilogue epilogue(binder, problem.last(), nullptr, problem.residual);
  return [=, backwards = binder.backwards()](const Addresses& addresses, cudaStream_t stream) {
    IntegerArguments arguments{.term_count = static_cast<int>(terms.size()),
                               .starts_pitch = round_up(problem.filters(), kWidestTile)};
    GemmArguments& gemm = arguments.gemm;
    bool half_steps = true;
    for (size_t i = 0; i < terms.size(); ++i) {
      const GemmTerm& conv = problem.terms[i];
      arguments.terms[i] = terms[i].term;
      gemm.sources[i] = source_of(card, conv.input().at(addresses).data, in_pairs(conv.in()), conv.window(),
                                  conv.tap_steps(), tiling.shape().rows);
      half_steps &= conv.group_channels() <= kRowBytes / 2;
      if (conv.window().is_pointwise()) continue;
      gemm.height = conv.sizes().p;
      gemm.width = conv.sizes().q;
    }
    gemm.weights = weights.get();
    gemm.step_bytes = arguments.starts_pitch * kRowBytes;
    gemm.pixels = problem.pixels();
    gemm.filters = problem.filters();
    gemm.steps = problem.steps();
    const ConvSite& last = problem.last();
    Epilogue& bound = gemm.epilogue = epilogue.at(addresses);
    gemm.output_map = pieces_map(card, bound.y, last.out(), bound.y_pitch, tiling);
    if (terms.size() > 1) {
      bound.order = last.op().residual;
      bound.kind = Epilogue::of(bound.activation, bound.order).kind;
      bound.saturates &= bound.kind != Epilogue::Kind::general;
      bound.residual.dtype = DType::f16;
    } else if (bound.has_residual()) {
      gemm.residual_map = pieces_map(card, bound.residual, last.out(), bound.residual_pitch, tiling);
    }
    arguments.terms[terms.size() - 1].form = form_of(bound);
    set_tiling(gemm, problem, tiling, backwards);
    launch_integer_gemm(tiling.variant, half_steps, arguments, tiling.blocks, stream);
  };
}

bool suits(const Site& site) {
  const auto* op = site.node().as<ir::Conv>();
  if (op == nullptr || !op->integer || op->groups > 1 || !fits_im2col(op->window) ||
      site.output().dtype() == DType::f32)
    return false;
  const Term term{GemmTerm(ConvSite(site))};
  return int64_t{term.kinds(0)} * term.kinds(1) <= kMostKinds;
}

Candidates offer(const Start& start) {
  if (!start.card.hopper_kernels || !suits(start.site())) return {};
  const GemmTerm first(start.layout, start.node);
  GemmProblem problem = GemmProblem::of(first);
  const int adder = conv_that_adds(first);
  if (adder >= 0 && !start.taken[adder] && first.output().dtype() == DType::f16 &&
      suits({start.layout, adder}))
    problem.terms.emplace_back(start.layout, adder);
  Candidates candidates;
  for (const Tiling& tiling : tilings_of(start.card, problem)) {
    const GemmVariant& shape = tiling.shape();
    if (!has_integer_kernel(shape) || tiling.deep) continue;
    // A step takes as long as one of the GEMM in 16 bits.
    candidates.push_back(
        {{problem.nodes(), text("hopper_int8_{}x{}_x{}", shape.rows, shape.columns, tiling.cluster)},
         [card = start.card, problem, tiling](Binder& binder) {
           return bind_integer(card, binder, problem, tiling);
         },
         microseconds_of(start.card, problem, tiling)});
  }
  return candidates;
}

}  // namespace

const Family kHopperInteger{offer};

}  // namespace darter::cuda
