// Each input line is widened once, into the layout of the result, and kept while output lines need it. An
// output line is then a blend of long runs, whatever the number of channels.
#include "cpu/enlarge.h"

#include <array>

namespace darter::cpu {
namespace {

constexpr int64_t kMostTaps = 4;

class Enlarging {
 public:
  Enlarging(const Preparation& preparation, const ir::Node& node)
      : inputs_(node.inputs),
        x_(preparation.rows(node.inputs[ir::Resize::kX])),
        y_(node.outputs[0]),
        in_(preparation.shape(x_.id)),
        out_(preparation.shape(y_)),
        strides_(preparation.strides(y_)),
        line_taps_(preparation.shape(inputs_[ir::Resize::kRows])[1]),
        pixel_taps_(preparation.shape(inputs_[ir::Resize::kColumns])[1]),
        line_floats_(out_[2] * out_[3]),
        lines_(preparation.share(out_[0] * out_[1], 4 * line_floats_)) {}

  bool has_planes() const { return strides_[2] == 1 && out_[3] > 1; }
  bool applies() const {
    const bool has_dense_lines = strides_[2] == out_[3] && (strides_[3] == 1 || out_[3] == 1);
    return out_[1] > in_[1] && line_taps_ <= kMostTaps &&
           (has_planes() || (has_dense_lines && line_taps_ > 1));
  }
  int64_t tasks() const { return lines_.parts; }
  int64_t scratch_floats() const { return (line_taps_ + 1) * line_floats_; }

  void operator()(const Frame& frame, int64_t task) const {
    std::array<int64_t, kMostTaps> held;  // The input line in each slot, counted through the images.
    held.fill(-1);
    for (int64_t index = lines_[task].begin; index < lines_[task].end; ++index) {
      const int64_t image = index / out_[1], line = index % out_[1];
      const std::span sources(frame.at<int32_t>(inputs_[ir::Resize::kRows]) + line * line_taps_, line_taps_);
      const auto is_needed = [&](int64_t kept) {
        return kept >= 0 && std::ranges::count(sources, kept - image * in_[1]) > 0;
      };
      std::array<int32_t, kMostTaps> slots{};
      for (int64_t tap = 0; tap < line_taps_; ++tap) {
        const int64_t source = image * in_[1] + sources[tap];
        auto* slot = std::ranges::find(held, source);
        if (slot == held.end()) {
          slot = std::ranges::find_if_not(held, is_needed);
          *slot = source;
          widen(frame, source, frame.scratch + (slot - held.begin()) * line_floats_);
        }
        slots[tap] = static_cast<int32_t>(slot - held.begin());
      }
      const int64_t run = has_planes() ? out_[2] : line_floats_;
      float* y = frame.at(y_) + image * strides_[0] + line * strides_[1];
      for (int64_t first = 0; first < line_floats_; first += run, y += strides_[3]) {
        frame.kernels.blend({frame.scratch + first, line_floats_}, slots.data(),
                            frame.at(inputs_[ir::Resize::kRowWeights]) + line * line_taps_, line_taps_, 1,
                            run, {y, 0});
      }
    }
  }

 private:
  void widen(const Frame& frame, int64_t line, float* to) const {
    float* pixels = has_planes() ? frame.scratch + line_taps_ * line_floats_ : to;
    frame.kernels.blend(
        x_.source(frame).from(line * in_[2]), frame.at<int32_t>(inputs_[ir::Resize::kColumns]),
        frame.at(inputs_[ir::Resize::kColumnWeights]), pixel_taps_, out_[2], out_[3], {pixels, out_[3]});
    if (has_planes()) frame.kernels.copy({pixels, 1, out_[3]}, out_[3], out_[2], {to, out_[2]});
  }

  std::vector<ir::ValueId> inputs_;
  RowsOperand x_;
  ir::ValueId y_;
  Shape in_, out_;
  Strides strides_;
  int64_t line_taps_, pixel_taps_, line_floats_;
  Split lines_;
};

}  // namespace

std::optional<Operation> prepare_enlarging(const Preparation& preparation, const ir::Node& node) {
  const Enlarging enlarging(preparation, node);
  if (!enlarging.applies()) return std::nullopt;
  return Operation{"resize", enlarging.tasks(), enlarging.scratch_floats(), enlarging};
}

}  // namespace darter::cpu
