// Offers the 8-bit GEMM for the convolutions that kMmaConv laid out.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/gemm_arguments.h"
#include "cuda/hopper/integer/gemm.h"
#include "cuda/mma/order.h"

namespace darter::cuda {
namespace {

constexpr int kWidestColumns = 128;
constexpr int kMostKinds = 64;  // Of windows. See Borders.

struct Problem {
  ConvSite conv;
  int x_zero, tap_steps;
  std::array<Borders, 2> borders;

  explicit Problem(const Site& site)
      : conv(site),
        x_zero(conv.op().integer.value_or(ir::Conv::Integer{}).x_zero),
        tap_steps(ceil_div(conv.group_channels(), kRowBytes)) {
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
  int steps() const { return taps() * tap_steps; }
  int filters() const { return conv.group_filters(); }
  int padded_filters() const { return round_up(filters(), kWidestColumns); }

  bool meets_image(int axis, int result, int tap) const {
    const ir::Window& window = conv.window();
    const int64_t source =
        int64_t{result} * window.stride[axis] - window.pad_begin[axis] + int64_t{tap} * window.dilation[axis];
    return source >= 0 && source < (axis == 0 ? conv.sizes().h : conv.sizes().w);
  }
};

Array pack_weights(const Problem& problem) {
  const Array weights = problem.conv.weights().dense();
  const Array packed = Array::full(DType::i8, {problem.steps(), problem.padded_filters(), kRowBytes}, 0);
  const std::byte* from = weights.data();
  for (int filter = 0; filter < problem.filters(); ++filter) {
    const int row = filter_at(filter);  // That order is its own inverse.
    for (int tap = 0; tap < problem.taps(); ++tap) {
      for (int channel = 0; channel < problem.conv.group_channels(); channel += 16, from += 16) {
        const int64_t step = tap * problem.tap_steps + channel / kRowBytes;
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
  const Array starts = Array::full(DType::i32, {problem.kinds(0), problem.kinds(1), problem.filters()}, 0);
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
          starts.values<int32_t>()[kind * problem.filters() + filter] -= sum;
        }
      }
    }
  }
  return starts;
}

int jobs_of(const Problem& problem, int columns) {
  return static_cast<int>(ceil_div(problem.conv.out().pixels(), kIntegerRows)) *
         ceil_div(problem.filters(), columns);
}

Launcher bind_integer(const Card& card, Binder& binder, int node, int columns) {
  const Problem problem(Site(binder, node));
  const ConvSite& conv = problem.conv;
  binder.use(conv.input().id());
  const BoundEpilogue epilogue(binder, conv);
  const plan::Buffer weights =
      derived_weights(binder, conv, "hopper integer", [&] { return pack_weights(problem); });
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
    const ConvSite& site = problem.conv;
    ImageView pairs = site.in();
    pairs.c /= 2;
    pairs.pitch /= 2;
    IntegerArguments arguments{.slices = std::min(ceil_div(site.group_channels(), 32), 4),
                               .column_tiles = ceil_div(problem.filters(), columns),
                               .starts = as<int>(starts),
                               .rows = problem.borders[0],
                               .columns = problem.borders[1],
                               .column_kinds = problem.kinds(1)};
    GemmArguments& gemm = arguments.gemm;
    gemm.sources[0] = source_of(card, site.input().at(addresses).data, pairs, site.window(),
                                problem.tap_steps, kIntegerRows);
    gemm.weights = weights.get();
    gemm.step_bytes = problem.padded_filters() * kRowBytes;
    gemm.pixels = static_cast<int>(site.out().pixels());
    gemm.filters = problem.filters();
    gemm.steps = problem.steps();
    gemm.height = problem.results(0);
    gemm.width = problem.results(1);
    gemm.epilogue = epilogue.at(addresses);
    gemm.stages = std::min(kMaxStages, (card.shared_bytes_per_block - kIntegerFixedBytes) /
                                           ((kIntegerRows + columns) * kRowBytes));
    gemm.jobs = jobs_of(problem, columns);
    gemm.backwards = site.backwards();
    launch_integer_gemm(columns, arguments, std::min(gemm.jobs, card.multiprocessors), stream);
  };
}

// A step takes as long as one of the GEMM in 16 bits, and the epilogue as long as its smooth one.
double microseconds_of(const Card& card, const Problem& problem, int columns) {
  const Rates::Persistent& rates = card.rates.persistent;
  const double step =
      std::max({kIntegerRows * columns * rates.step_sum_us,
                problem.conv.window().is_pointwise() ? 0 : kIntegerRows * rates.step_gathered_row_us,
                (kIntegerRows + columns) * rates.step_loaded_row_us});
  const double products = problem.steps() * step,
               epilogue = kIntegerRows * columns / (64.0 * 64) * rates.smooth_piece_us;
  return rates.launch_us + epilogue +
         ceil_div(jobs_of(problem, columns), card.multiprocessors) *
             std::max(products, (products + epilogue + rates.ping_pong_tile_us) / 2);
}

Candidates offer(const Start& start) {
  const auto* op = start.site().node().as<ir::Conv>();
  if (!start.card.hopper_kernels || op == nullptr || !op->integer || op->groups > 1 ||
      !fits_im2col(op->window))
    return {};
  const Problem problem(start.site());
  if (int64_t{problem.kinds(0)} * problem.kinds(1) > kMostKinds) return {};
  Candidates candidates;
  for (const int columns : {kWidestColumns, 64}) {
    candidates.push_back({{{start.node}, text("hopper_int8_{}x{}", kIntegerRows, columns)},
                          [card = start.card, node = start.node, columns](Binder& binder) {
                            return bind_integer(card, binder, node, columns);
                          },
                          microseconds_of(start.card, problem, columns)});
  }
  return candidates;
}

}  // namespace

const Family kHopperInteger{offer};

}  // namespace darter::cuda
