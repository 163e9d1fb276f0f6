// The GPU's kernel for small convolutions, in every tile and split.
#include "base/format.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::Residual;
using ir::ValueId;

std::vector<std::string> variants() {
  std::vector<std::string> names;
  for (const char* tile : {"16x16", "16x32", "32x32"}) {
    for (const int splits : {2, 4, 8}) names.push_back(text("direct_{}_split{}", tile, splits));
  }
  return names;
}

// From less than a chunk of depth to more than the registers hold.
void pointwise(Maker& m) {
  for (const int64_t channels : {8, 72, 1208}) {
    const ValueId wider = m.input({3, 15, channels + 8});
    const ValueId x = m.add(ir::Slice{{0, 0, 8}, {1, 1, 1}, {3, 15, channels}}, {wider});
    m.output(m.conv(x, 52, {.activation = {Fn::gelu}}));
    m.output(m.wide(m.conv(x, 6, {})));
    for (const Residual residual : {Residual::before, Residual::after})
      m.output(m.conv(x, 40, {.activation = {Fn::relu}, .residual = residual}, m.input({3, 15, 40})));
  }
}

void windows(Maker& m) {
  const ValueId x = m.input({2, 9, 11, 88});
  m.output(m.conv(x, 72, {same_window(3), 1, {Fn::silu, 1}}));
  m.output(m.conv(x, 24, {same_window(1, 2)}));
  m.output(m.conv(x, 40, {{{2, 4}, {3, 1}, {2, 3}, {1, 0}, {0, 2}}}));
}

void after_norms(Maker& m) {
  for (const int64_t channels : {24, 1160}) {
    for (const bool centred : {true, false}) {
      const std::vector operands{m.input({2, 19, channels}, -1, 2), m.constant(m.random({channels})),
                                 m.constant(m.random({channels}))};
      m.output(m.conv(m.add(ir::Norm{1e-3F, centred}, operands), 56, {.activation = {Fn::gelu}}));
    }
  }
}

void after_scalings(Maker& m) {
  const ValueId x = m.input({3, 8, 4, 648});
  const std::vector constants{x, m.constant(m.random({648})), m.constant(m.random({648}))};
  m.output(m.conv(m.add(ir::Map{{{Fn::mul, 1}, {Fn::add, 2}, {Fn::relu}}}, constants), 40, {}));
  // A tile may not straddle two images' gates, so the last of these runs apart.
  for (const Shape& shape : {Shape{3, 8, 4, 648}, Shape{1, 7, 7, 72}, Shape{3, 7, 7, 72}}) {
    const std::vector gated{m.input(shape), m.input({shape[0], 1, 1, shape[3]})};
    m.output(m.conv(m.add(ir::Map{{{Fn::mul, 1}}}, gated), 40, {}));
  }
}

const bool registered = add_cases({
    {"direct_pointwise", pointwise, variants()},
    {"direct_windows", windows, variants()},
    {"direct_after_scalings", after_scalings, variants(), 2},
    {"direct_after_norms", after_norms, variants(), 2},
});

}  // namespace
}  // namespace darter::test
