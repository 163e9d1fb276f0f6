#include "cpu/quantising.h"

namespace darter::cpu {
namespace {

// The pitch of u8 whose rows are whole words, or zero.
int64_t word_row_pitch(const Preparation& preparation, ir::ValueId id) {
  const int64_t pitch = preparation.row_pitch(id);
  return (pitch | preparation.layout.placements[id].offset | preparation.shape(id).back()) % 4 == 0 ? pitch
                                                                                                    : 0;
}

}  // namespace

std::optional<Quantising> match_quantising(const Preparation& preparation, const ir::Node& node) {
  const std::optional<Quantising> found = plan::match_quantising(preparation.layout, node);
  return found && (found->from || preparation.graph().dtype(found->x) == DType::f32) ? found : std::nullopt;
}

std::optional<QuantisingReader> match_quantising_reader(const Preparation& preparation,
                                                        const ir::Node& node) {
  const int reader = preparation.layout.sole_reader(node.outputs[0]);
  if (reader < 0) return std::nullopt;
  const ir::Node& map = preparation.graph().nodes[reader];
  const std::optional<Quantising> found = match_quantising(preparation, map);
  if (!found || found->x != node.outputs[0] || found->from || found->images > 1 ||
      (found->factors >= 0 && !preparation.graph().constant(found->factors))) {
    return std::nullopt;
  }
  const RowsOperand y{map.outputs[0], word_row_pitch(preparation, map.outputs[0])};
  return y.pitch > 0 ? std::optional(QuantisingReader{*found, reader, y}) : std::nullopt;
}

Operation prepare_quantising_norm(const Preparation& preparation, const ir::Node& norm,
                                  const QuantisingReader& reader) {
  const RowsOperand x = preparation.rows(norm.inputs[ir::Norm::kX]);
  const ir::ValueId scale = norm.inputs[ir::Norm::kScale], bias = norm.inputs[ir::Norm::kBias];
  const int64_t columns = preparation.shape(x.id).back();
  const Split split = preparation.share(element_count(preparation.shape(x.id)) / columns, columns);
  static constexpr int64_t kRowsAtOnce = 4;
  const auto run = [=, op = *norm.as<ir::Norm>()](const Frame& frame, int64_t task) {
    const MixedRows y{frame.at<void>(reader.y.id), reader.y.pitch, reader.to};
    for (int64_t row = split[task].begin; row < split[task].end; row += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, split[task].end - row);
      frame.kernels.norm_rows(x.source(frame).from(row), frame.at(scale), frame.at(bias), count, columns,
                              op.epsilon, op.centred, {frame.scratch, columns});
      frame.kernels.quantise({frame.scratch, columns}, frame.at(reader.factors), count, columns, y.from(row));
    }
  };
  return {"norm_quantise", split.parts, kRowsAtOnce * columns, run};
}

std::optional<Operation> prepare_quantising(const Preparation& preparation, const ir::Node& node) {
  const std::optional<Quantising> found = match_quantising(preparation, node);
  if (!found) return std::nullopt;
  const ir::ValueId y = node.outputs[0];
  const int64_t columns = preparation.shape(y).back();
  const int64_t x_pitch = preparation.row_pitch(found->x), y_pitch = word_row_pitch(preparation, y);
  if (x_pitch == 0 || y_pitch == 0 || (found->from && columns % 8 != 0)) return std::nullopt;
  const int64_t rows = element_count(preparation.shape(y)) / columns / found->images;
  const Split split = preparation.share(rows, columns);
  const auto run = [=, map = *found](const Frame& frame, int64_t task) {
    const Range range = split[take(task, split.parts)];
    const int64_t first = task * rows + range.begin;
    frame.kernels.quantise(MixedRows{frame.at<void>(map.x), x_pitch, map.from}.from(first),
                           map.factors >= 0 ? frame.at(map.factors) + task * columns : nullptr, range.size(),
                           columns, MixedRows{frame.at<void>(y), y_pitch, map.to}.from(first));
  };
  return Operation{"quantise", found->images * split.parts, 0, run};
}

}  // namespace darter::cpu
