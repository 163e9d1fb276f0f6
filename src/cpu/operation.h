// A step of a CPU plan, and what the code that prepares one works with.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/memo.h"
#include "cpu/machine.h"
#include "cpu/slabs.h"
#include "plan/schedule.h"

namespace darter::cpu {

class Teams;
class ThreadPool;

// What a task sees when it runs.
struct Frame {
  const Kernels& kernels;
  std::byte* const* addresses;  // By value.
  float* scratch;               // The thread's own.
  ThreadPool& pool;             // For an operation of one task that spreads its own work.

  // Null for the value -1, which stands for an absent operand.
  template <class T = float>
  T* at(ir::ValueId id) const {
    return id < 0 ? nullptr : reinterpret_cast<T*>(addresses[id]);
  }
};

// Independent tasks, which the threads claim in any order.
struct Operation {
  std::string kernel;
  int64_t tasks = 0;
  int64_t scratch_floats = 0;  // For each thread.
  std::function<void(const Frame& frame, int64_t task)> run;
  std::function<void(const Frame& frame)> finish;  // If set, runs once after the tasks, without scratch.
};

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// 0..total-1 in parts whose sizes differ by one at most.
struct Split {
  int64_t total = 0, parts = 1;

  static Split into(int64_t total, int64_t parts) {
    return {total, std::max<int64_t>(std::min(parts, total), 1)};
  }
  static Split at_most(int64_t total, int64_t size) {
    return into(total, ceil_div(total, std::max<int64_t>(size, 1)));
  }
  int64_t largest() const { return ceil_div(total, parts); }
  Range operator[](int64_t part) const {
    const auto start = [&](int64_t index) {
      return index * (total / parts) + std::min(index, total % parts);
    };
    return {start(part), start(part + 1)};
  }
};

// Takes the fastest-moving coordinate off a task's number.
inline int64_t take(int64_t& index, int64_t extent) {
  const int64_t coordinate = index % extent;
  index /= extent;
  return coordinate;
}

// Hands out the parts of a thread's scratch, each on a cache line of its own.
struct ScratchPlan {
  int64_t floats = 0;
  int64_t reserve(int64_t count) {
    const int64_t offset = floats;
    floats += round_up(count, 16);
    return offset;
  }
};

// A value that meets Form::rows.
struct RowsOperand {
  ir::ValueId id = -1;
  int64_t pitch = 0;

  Source source(const Frame& frame) const { return {frame.at(id), pitch}; }
  Destination destination(const Frame& frame) const { return {frame.at(id), pitch}; }
};

struct Preparation {
  const Machine& machine;
  const plan::Layout& layout;
  Teams& teams;
  int threads;
  Memo& memo;
  Slabs& slabs;
  std::vector<std::vector<float>> workspaces;  // By thread, for packing.

  const ir::Graph& graph() const { return layout.graph; }
  const Shape& shape(ir::ValueId id) const { return layout.graph.shape(id); }
  const Strides& strides(ir::ValueId id) const { return layout.placements[id].strides; }
  RowsOperand rows(ir::ValueId id) const { return {id, layout.pitch(id)}; }
  // For a value in any layout: its pitch as rows of its last axis, or zero if it does not lie so.
  int64_t row_pitch(ir::ValueId id) const {
    const int64_t columns = shape(id).back(), count = element_count(shape(id)) / columns;
    const std::optional<Strides> flat = reshape_strides(shape(id), strides(id), {count, columns});
    if (!flat || (*flat)[1] != 1) return 0;
    return count == 1 ? columns : (*flat)[0];
  }

  // Enough tasks to even out threads that run at different speeds.
  int64_t wanted_tasks() const { return threads == 1 ? 1 : threads * 4; }
  // Items that each touch `cost` elements, in tasks that are worth handing to another thread.
  Split share(int64_t items, int64_t cost) const {
    constexpr int64_t kSmallestTask = 8192;
    const int64_t per_task = ceil_div(kSmallestTask, std::max<int64_t>(cost, 1));
    return Split::into(items, std::min(items / per_task, wanted_tasks()));
  }
};

// The window of a Conv or Pool along the height (0) or the width (1).
inline Axis axis_of(const ir::Window& window, int axis, int64_t input, int64_t output) {
  return {
      window.size[axis], window.stride[axis], window.dilation[axis], window.pad_begin[axis], input, output};
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Map& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Conv& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::MatMul& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Attention& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Reduce& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Scan& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Pool& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Norm& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::GroupNorm& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Softmax& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Resize& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::GridSample& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Gather& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Frames& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Scatter& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::TopK& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Nms& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Recurrent& op);
Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Custom& op);

// Copies that differ only in where they start, taking turns of a few kilobytes.
Operation prepare_interleaved_copies(const Preparation& preparation, std::span<const ir::Node> nodes);

}  // namespace darter::cpu
