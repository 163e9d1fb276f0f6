// Products whose right side is known only at run time. Each task packs what it needs of that side into panels
// in its scratch. They are in f32 at any precision: rounding both sides would cost what it saves.
#include "cpu/conv/packing.h"
#include "cpu/operation.h"

namespace darter::cpu {
namespace {

// A matrix [depth][columns] in panels, at the place that it has reserved in the scratch.
class RightSide {
 public:
  RightSide(const Preparation& preparation, ScratchPlan& scratch, int64_t depth, int64_t most_columns)
      : depth_(depth),
        depth_block_(depth_block(preparation.machine)),
        offset_(scratch.reserve(depth * round_up(most_columns, preparation.machine.kernels.lanes))),
        is_far_(depth * most_columns * 4 > preparation.machine.cache_bytes / 4) {}

  void pack(const Frame& frame, Plane b, int64_t columns) const {
    for (int64_t column = 0; column < columns; column += frame.kernels.panel) {
      const int64_t count = std::min<int64_t>(frame.kernels.panel, columns - column);
      const Destination panel{frame.scratch + offset_ + column * depth_,
                              round_up(count, frame.kernels.lanes)};
      // Left-over bits in the unused lanes could be denormal, which is slow.
      if (count < panel.pitch) std::fill_n(panel.data, depth_ * panel.pitch, 0.0F);
      frame.kernels.copy({b.data + column * b.column_stride, b.row_stride, b.column_stride}, depth_, count,
                         panel);
    }
  }

  void multiply(const Frame& frame, Source a, int64_t rows, int64_t columns, Destination c,
                const Epilogue& epilogue = {}) const {
    for (int64_t column = 0; column < columns; column += frame.kernels.panel) {
      frame.kernels.multiply({.a = a,
                              .rows = rows,
                              .depth = depth_,
                              .b = frame.scratch + offset_ + column * depth_,
                              .columns = std::min<int64_t>(frame.kernels.panel, columns - column),
                              .depth_block = depth_block_,
                              .prefetch = is_far_,
                              .c = c.from(0, column),
                              .epilogue = epilogue.from(0, column)});
    }
  }

 private:
  int64_t depth_, depth_block_, offset_;
  bool is_far_;  // Whether the panels leave the cache between their uses.
};

// Fewer rows would not pay for packing the right side again.
constexpr int64_t kFewestRows = 8 * kTileRows;

Split share_rows(const Preparation& preparation, int64_t rows, int64_t other_tasks) {
  return Split::into(rows, std::min(ceil_div(preparation.wanted_tasks(), other_tasks), rows / kFewestRows));
}

// An LSTM or a GRU over some rows of the batch, which do not depend on the others.
class Recurrence {
 public:
  Recurrence(const Preparation& preparation, const ir::Node& node, ir::Recurrent::Kind kind, Split batch)
      : kind_(kind),
        inputs_(node.inputs),
        outputs_(node.outputs),
        batch_(batch),
        steps_(preparation.shape(node.inputs[0])[0]),
        hidden_(preparation.shape(node.outputs[0])[2]),
        width_(preparation.shape(node.inputs[0])[2]),
        sums_(scratch_.reserve(batch.largest() * width_)),
        gates_(preparation, scratch_, hidden_, width_ - hidden_),
        candidate_(preparation, scratch_, hidden_, hidden_) {}

  int64_t scratch_floats() const { return scratch_.floats; }

  void operator()(const Frame& frame, int64_t task) const {
    const Range rows = batch_[task];
    // The last quarter or third of the weights makes the candidate for the new state or cell.
    const float* weights = frame.at(inputs_[ir::Recurrent::kWeights]);
    gates_.pack(frame, {weights, 1, hidden_}, width_ - hidden_);
    candidate_.pack(frame, {weights + (width_ - hidden_) * hidden_, 1, hidden_}, hidden_);

    Source state{frame.at(inputs_[ir::Recurrent::kState]) + rows.begin * hidden_, hidden_};
    Destination cell{nullptr, hidden_};
    if (kind_ == ir::Recurrent::Kind::lstm) {
      cell.data = frame.at(outputs_[1]) + rows.begin * hidden_;
      std::copy_n(frame.at(inputs_[ir::Recurrent::kCellOrBias]) + rows.begin * hidden_, rows.size() * hidden_,
                  cell.data);
    }
    for (int64_t step = 0; step < steps_; ++step) {
      const int64_t first = step * batch_.total + rows.begin;
      const Source input{frame.at(inputs_[ir::Recurrent::kGates]) + first * width_, width_};
      const Destination next{frame.at(outputs_[0]) + first * hidden_, hidden_};
      gates_.multiply(frame, state, rows.size(), width_ - hidden_, sums(frame),
                      {nullptr, {ir::Fn::sigmoid}, ir::Residual::before, input});
      if (cell.data) {
        step_lstm(frame, rows.size(), input.from(0, 3 * hidden_), state, cell, next);
      } else {
        step_gru(frame, rows.size(), input.from(0, 2 * hidden_), state, next);
      }
      state.data = next.data;
    }
  }

 private:
  Destination sums(const Frame& frame) const { return {frame.scratch + sums_, width_}; }

  // The gates are input, output and forget.
  void step_lstm(const Frame& frame, int64_t rows, Source input, Source state, Destination cell,
                 Destination next) const {
    candidate_.multiply(frame, state, rows, hidden_, next,
                        {nullptr, {ir::Fn::tanh}, ir::Residual::before, input});
    for (int64_t row = 0; row < rows; ++row) {
      const float* gate = sums(frame)[row];
      for (int64_t i = 0; i < hidden_; ++i)
        cell[row][i] = gate[2 * hidden_ + i] * cell[row][i] + gate[i] * next[row][i];
      apply(frame, ir::Fn::tanh, cell[row], nullptr, next[row]);
      apply(frame, ir::Fn::mul, next[row], gate + hidden_, next[row]);
    }
  }

  // The gates are update and reset.
  void step_gru(const Frame& frame, int64_t rows, Source input, Source state, Destination next) const {
    const bool resets_first = kind_ == ir::Recurrent::Kind::gru;
    const Destination reset = sums(frame).from(0, hidden_);
    for (int64_t row = 0; resets_first && row < rows; ++row)
      apply(frame, ir::Fn::mul, reset[row], state[row], reset[row]);
    candidate_.multiply(frame, resets_first ? Source{reset.data, reset.pitch} : state, rows, hidden_, next);
    for (int64_t row = 0; row < rows; ++row) {
      float* candidate = next[row];
      apply(frame, ir::Fn::add, candidate, frame.at(inputs_[ir::Recurrent::kCellOrBias]), candidate);
      if (!resets_first) apply(frame, ir::Fn::mul, candidate, reset[row], candidate);
      apply(frame, ir::Fn::add, candidate, input[row], candidate);
      apply(frame, ir::Fn::tanh, candidate, nullptr, candidate);
      const float* update = sums(frame)[row];
      for (int64_t i = 0; i < hidden_; ++i) candidate[i] += update[i] * (state[row][i] - candidate[i]);
    }
  }

  void apply(const Frame& frame, ir::Fn fn, const float* x, const float* y, float* result) const {
    frame.kernels.link({fn}, x, y, nullptr, hidden_, result);
  }

  ir::Recurrent::Kind kind_;
  std::vector<ir::ValueId> inputs_, outputs_;
  Split batch_;
  int64_t steps_, hidden_, width_;
  ScratchPlan scratch_;
  int64_t sums_;
  RightSide gates_, candidate_;
};

}  // namespace

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::MatMul& /*op*/) {
  const ir::ValueId ids[] = {node.inputs[0], node.inputs[1], node.outputs[0]};
  const Shape& shape = preparation.shape(ids[2]);
  const size_t outer = shape.size() - 2;
  std::vector<Strides> strides;
  for (const ir::ValueId id : ids) {
    strides.push_back(preparation.strides(id));
    for (size_t axis = 0; axis < outer; ++axis) {
      if (preparation.shape(id)[axis] == 1) strides.back()[axis] = 0;
    }
  }
  const int64_t panel = preparation.machine.kernels.panel;
  const int64_t panels = ceil_div(shape.back(), panel);
  const int64_t products = element_count(std::span(shape).first(outer)) * panels;
  const Split rows = share_rows(preparation, shape[outer], products);
  const int64_t depth = preparation.shape(ids[0]).back();
  const Split split = preparation.share(products * rows.parts, rows.largest() * depth);
  ScratchPlan scratch;
  const RightSide right(preparation, scratch, depth, panel);

  const auto run_one = [=](const Frame& frame, int64_t index) {
    const Range range = rows[take(index, rows.parts)];
    const int64_t column = take(index, panels) * panel;
    const int64_t columns = std::min(panel, shape.back() - column);
    float* matrices[] = {frame.at(ids[0]), frame.at(ids[1]), frame.at(ids[2])};
    for (size_t axis = outer; axis-- > 0;) {
      const int64_t position = take(index, shape[axis]);
      for (int i = 0; i < 3; ++i) matrices[i] += position * strides[i][axis];
    }
    right.pack(frame, {matrices[1] + column * strides[1].back(), strides[1][outer], strides[1].back()},
               columns);
    right.multiply(frame, Source{matrices[0], strides[0][outer]}.from(range.begin), range.size(), columns,
                   Destination{matrices[2], strides[2][outer]}.from(range.begin, column));
  };
  return {"matmul", split.parts, scratch.floats, [=](const Frame& frame, int64_t task) {
            for (int64_t index = split[task].begin; index < split[task].end; ++index) run_one(frame, index);
          }};
}

// A task takes some queries of one head. Their scores exist only a few rows at a time.
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Attention& op) {
  struct Heads {
    ir::ValueId id;
    Strides strides;
    Plane of(const Frame& frame, int64_t batch, int64_t head) const {
      return {frame.at(id) + batch * strides[0] + head * strides[2], strides[1], strides[3]};
    }
  };
  const auto heads_of = [&](ir::ValueId id) { return Heads{id, preparation.strides(id)}; };
  const Heads q = heads_of(node.inputs[ir::Attention::kQuery]);
  const Heads k = heads_of(node.inputs[ir::Attention::kKey]);
  const Heads v = heads_of(node.inputs[ir::Attention::kValue]);
  const Heads y = heads_of(node.outputs[0]);
  const Shape& out = preparation.shape(y.id);
  const int64_t keys = preparation.shape(k.id)[1];
  Heads bias{-1};
  int64_t period = 1;
  if (node.inputs.size() > ir::Attention::kBias) {
    bias.id = node.inputs[ir::Attention::kBias];
    period = preparation.shape(bias.id)[0];
    bias.strides = broadcast_strides(preparation.shape(bias.id), preparation.strides(bias.id),
                                     {period, out[2], out[1], keys});
    std::swap(bias.strides[1], bias.strides[2]);
  }

  const Split queries = share_rows(preparation, out[1], out[0] * out[2]);
  const int64_t pitch = round_up(keys, 16);
  // Short rows stay in the first-level cache together. Narrow panels need more rows to pay for each call.
  constexpr int64_t kScoresAtOnce = 4096;
  const int64_t fewest_tiles = preparation.machine.kernels.panel > 16 ? 4 : 16;
  const int64_t most_rows = std::max(kScoresAtOnce / pitch / kTileRows, fewest_tiles) * kTileRows;
  ScratchPlan scratch;
  const RightSide packed_keys(preparation, scratch, preparation.shape(k.id)[3], keys);
  const RightSide packed_values(preparation, scratch, keys, out[3]);
  const int64_t scores_offset = scratch.reserve(most_rows * pitch);
  const int64_t bias_offset = scratch.reserve(most_rows * pitch);
  const int64_t reciprocals_offset = scratch.reserve(most_rows);

  const auto run = [=](const Frame& frame, int64_t task) {
    const Range range = queries[take(task, queries.parts)];
    const int64_t head = take(task, out[2]);
    const int64_t batch = task;
    const Plane key = k.of(frame, batch, head);
    packed_keys.pack(frame, {key.data, key.column_stride, key.row_stride}, keys);
    packed_values.pack(frame, v.of(frame, batch, head), out[3]);
    const Source query{q.of(frame, batch, head).data, q.strides[1]};
    const Destination result{const_cast<float*>(y.of(frame, batch, head).data), y.strides[1]};
    const Destination scores{frame.scratch + scores_offset, pitch};
    float* reciprocals = frame.scratch + reciprocals_offset;

    for (int64_t first = range.begin; first < range.end; first += most_rows) {
      const int64_t rows = std::min(most_rows, range.end - first);
      packed_keys.multiply(frame, query.from(first), rows, round_up(keys, frame.kernels.lanes), scores);
      Source addend;
      if (bias.id >= 0) {
        const Plane all = bias.of(frame, batch % period, head);
        addend = Source{all.data, all.row_stride}.from(first);
        if (all.column_stride != 1) {
          const Destination gathered{frame.scratch + bias_offset, pitch};
          frame.kernels.copy({addend.data, all.row_stride, all.column_stride}, rows, keys, gathered);
          addend = {gathered.data, pitch};
        }
      }
      frame.kernels.attention_weights(scores, op.scale, addend, rows, keys, reciprocals);
      packed_values.multiply(frame, {scores.data, pitch}, rows, out[3], result.from(first));
      frame.kernels.scale_rows({result[first], result.pitch}, reciprocals, rows, out[3], result.from(first));
    }
  };
  return {"attention", out[0] * out[2] * queries.parts, scratch.floats, run};
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Recurrent& op) {
  const Split batch = Split::into(preparation.shape(node.outputs[0])[1], preparation.threads);
  const Recurrence recurrence(preparation, node, op.kind, batch);
  return {"recurrent", batch.parts, recurrence.scratch_floats(), recurrence};
}

}  // namespace darter::cpu
