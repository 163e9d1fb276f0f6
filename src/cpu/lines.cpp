// The primitives that work along one axis of a dense tensor, which they see as [outer][extent][inner].
#include <cmath>
#include <limits>

#include "cpu/operation.h"
#include "cpu/scalar.h"

namespace darter::cpu {
namespace {

using Kind = ir::Reduce::Kind;

// Some outer indices and some inner ones.
struct Lines {
  Range outer, inner;
};

// Tasks of work(frame, lines).
template <class Work>
Operation over_lines(const Preparation& preparation, const char* kernel, const AxisSplit& axes, Work work) {
  constexpr int64_t kCacheLine = 16;
  const int64_t extent = std::max<int64_t>(axes.extent, 1);
  const Split outer = preparation.share(axes.outer, extent * axes.inner);
  Split inner = preparation.share(ceil_div(axes.inner, kCacheLine), extent * kCacheLine);
  inner.parts = std::min(inner.parts, ceil_div<int64_t>(preparation.threads, outer.parts));
  return {kernel, outer.parts * inner.parts, 0, [=](const Frame& frame, int64_t task) {
            const Range part = inner[take(task, inner.parts)];
            work(frame,
                 Lines{outer[task], {part.begin * kCacheLine, std::min(part.end * kCacheLine, axes.inner)}});
          }};
}

// For what has no vector kernel: tasks of work(frame, line, its offset, its number among the lines).
template <class T, class Work>
Operation line_by_line(const Preparation& preparation, const char* kernel, ir::ValueId x,
                       const AxisSplit& axes, Work work) {
  return over_lines(preparation, kernel, axes, [=](const Frame& frame, Lines lines) {
    for (int64_t outer = lines.outer.begin; outer < lines.outer.end; ++outer) {
      for (int64_t inner = lines.inner.begin; inner < lines.inner.end; ++inner) {
        const int64_t start = outer * axes.extent * axes.inner + inner;
        work(frame, frame.at<T>(x) + start, start, outer * axes.inner + inner);
      }
    }
  });
}

template <class T>
Operation find_extremes(const Preparation& preparation, const ir::Node& node, const AxisSplit& axes,
                        bool largest) {
  const auto work = [=, y = node.outputs[0]](const Frame& frame, const T* line, int64_t /*start*/,
                                             int64_t result) {
    int64_t position = 0;
    T best = axes.extent > 0 ? line[0] : 0;
    for (int64_t i = 1; i < axes.extent && !std::isnan(best); ++i) {
      const T value = line[i * axes.inner];
      if (largest ? value <= best : value >= best) continue;
      best = value;
      position = i;
    }
    frame.at<int64_t>(y)[result] = position;
  };
  return line_by_line<T>(preparation, "arg_reduce", node.inputs[0], axes, work);
}

// Finds the extremes of a few lines, and then their positions while those lines are in the cache.
Operation locate_extremes(const Preparation& preparation, const ir::Node& node, const AxisSplit& axes,
                          Fold fold) {
  const auto work = [=, x = node.inputs[0], y = node.outputs[0]](const Frame& frame, Lines lines) {
    constexpr int64_t kAtOnce = 64;
    const bool in_rows = axes.inner == 1;
    const Range range = in_rows ? lines.outer : lines.inner;
    for (int64_t outer = lines.outer.begin; outer < (in_rows ? lines.outer.begin + 1 : lines.outer.end);
         ++outer) {
      for (int64_t first = range.begin; first < range.end; first += kAtOnce) {
        const int64_t count = std::min(kAtOnce, range.end - first);
        float extremes[kAtOnce];
        if (in_rows) {
          const Source rows{frame.at(x) + first * axes.extent, axes.extent};
          frame.kernels.fold_rows(fold, rows, count, axes.extent, extremes);
          frame.kernels.locate_in_rows(rows, count, axes.extent, extremes, frame.at<int64_t>(y) + first);
        } else {
          const Source columns{frame.at(x) + outer * axes.extent * axes.inner + first, axes.inner};
          frame.kernels.fold_columns(fold, columns, axes.extent, count, extremes);
          frame.kernels.locate_in_columns(columns, axes.extent, count, extremes,
                                          frame.at<int64_t>(y) + outer * axes.inner + first);
        }
      }
    }
  };
  return over_lines(preparation, "arg_reduce", axes, work);
}

Operation reduce_integers(const Preparation& preparation, const ir::Node& node, const AxisSplit& axes,
                          Kind kind) {
  const ir::Fn fn = kind == Kind::product ? ir::Fn::mul
                    : kind == Kind::min   ? ir::Fn::min
                    : kind == Kind::max   ? ir::Fn::max
                                          : ir::Fn::add;
  const int64_t neutral = kind == Kind::min   ? INT64_MAX
                          : kind == Kind::max ? INT64_MIN
                                              : kind == Kind::product;
  const auto work = [=, y = node.outputs[0]](const Frame& frame, const int64_t* line, int64_t /*start*/,
                                             int64_t result) {
    int64_t total = neutral;
    for (int64_t i = 0; i < axes.extent; ++i) total = combine(fn, total, line[i * axes.inner]);
    frame.at<int64_t>(y)[result] = kind == Kind::mean && axes.extent > 0 ? total / axes.extent : total;
  };
  return line_by_line<int64_t>(preparation, "reduce", node.inputs[0], axes, work);
}

// Combining the lanes of a short row takes longer than the rest, so many rows are turned into columns. Tasks
// of work(frame, the columns, the rows that they are).
template <class Work>
Operation over_short_rows(const Preparation& preparation, const char* kernel, ir::ValueId x,
                          const AxisSplit& axes, Work work) {
  static constexpr int64_t kRowsAtOnce = 64;
  Operation operation = over_lines(preparation, kernel, axes, [=](const Frame& frame, Lines lines) {
    const Destination columns{frame.scratch, kRowsAtOnce};
    for (int64_t row = lines.outer.begin; row < lines.outer.end; row += kRowsAtOnce) {
      const Range rows{row, std::min(row + kRowsAtOnce, lines.outer.end)};
      frame.kernels.copy({frame.at(x) + row * axes.extent, 1, axes.extent}, axes.extent, rows.size(),
                         columns);
      work(frame, columns, rows);
    }
  });
  operation.scratch_floats = axes.extent * kRowsAtOnce;
  return operation;
}

// Floats are summed in double, and integers wrap.
template <class T, class Sum>
Operation scan(const Preparation& preparation, const ir::Node& node, const ir::Scan& op) {
  const AxisSplit axes = split_at(preparation.shape(node.inputs[0]), op.axis, op.axis);
  const auto work = [=, y = node.outputs[0]](const Frame& frame, const T* line, int64_t start,
                                             int64_t /*result*/) {
    Sum sum = 0;
    for (int64_t i = 0; i < axes.extent; ++i) {
      const int64_t at = (op.reverse ? axes.extent - 1 - i : i) * axes.inner;
      const Sum next = sum + static_cast<Sum>(line[at]);
      frame.at<T>(y)[start + at] = static_cast<T>(op.exclusive ? sum : next);
      sum = next;
    }
  };
  return line_by_line<T>(preparation, "scan", node.inputs[0], axes, work);
}

}  // namespace

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Reduce& op) {
  const ir::ValueId x = node.inputs[0];
  const ir::ValueId y = node.outputs[0];
  const AxisSplit axes = split_at(preparation.shape(x), op.first, op.last);
  const bool floats = is_float(preparation.graph().dtype(x));
  if (op.kind == Kind::arg_min || op.kind == Kind::arg_max) {
    // A row of a few values takes longer to gather from its lanes than to walk.
    if (floats && axes.extent >= (axes.inner == 1 ? 8 : 1) && axes.extent < 1 << 30)
      return locate_extremes(preparation, node, axes, op.kind == Kind::arg_max ? Fold::max : Fold::min);
    return (floats ? find_extremes<float> : find_extremes<int64_t>)(preparation, node, axes,
                                                                    op.kind == Kind::arg_max);
  }
  if (!floats) return reduce_integers(preparation, node, axes, op.kind);

  static_assert(static_cast<int>(Kind::max) == static_cast<int>(Fold::max), "the two list the same kinds");
  const auto fold = static_cast<Fold>(op.kind);
  if (axes.inner == 1 && axes.extent <= preparation.machine.kernels.lanes / 2) {
    return over_short_rows(preparation, "reduce", x, axes,
                           [=](const Frame& frame, Destination columns, Range rows) {
                             frame.kernels.fold_columns(fold, {columns.data, columns.pitch}, axes.extent,
                                                        rows.size(), frame.at(y) + rows.begin);
                           });
  }
  return over_lines(preparation, "reduce", axes, [=](const Frame& frame, Lines lines) {
    const Source blocks{frame.at(x), axes.extent * axes.inner};
    if (axes.inner == 1) {
      frame.kernels.fold_rows(fold, blocks.from(lines.outer.begin), lines.outer.size(), axes.extent,
                              frame.at(y) + lines.outer.begin);
      return;
    }
    for (int64_t outer = lines.outer.begin; outer < lines.outer.end; ++outer) {
      frame.kernels.fold_columns(fold, {blocks[outer] + lines.inner.begin, axes.inner}, axes.extent,
                                 lines.inner.size(), frame.at(y) + outer * axes.inner + lines.inner.begin);
    }
  });
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Scan& op) {
  return is_float(preparation.graph().dtype(node.inputs[0])) ? scan<float, double>(preparation, node, op)
                                                             : scan<int64_t, uint64_t>(preparation, node, op);
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Softmax& op) {
  const ir::ValueId x = node.inputs[0];
  const ir::ValueId y = node.outputs[0];
  const AxisSplit axes = split_at(preparation.shape(x), op.axis, op.axis);
  constexpr int64_t kShortRow = 32;
  if (axes.inner == 1 && axes.extent <= kShortRow) {
    return over_short_rows(preparation, "softmax", x, axes,
                           [=](const Frame& frame, Destination columns, Range rows) {
                             frame.kernels.softmax_columns({columns.data, columns.pitch}, axes.extent,
                                                           rows.size(), op.log, columns);
                             frame.kernels.copy({columns.data, 1, columns.pitch}, rows.size(), axes.extent,
                                                {frame.at(y) + rows.begin * axes.extent, axes.extent});
                           });
  }
  return over_lines(preparation, "softmax", axes, [=](const Frame& frame, Lines lines) {
    const Source from =
        Source{frame.at(x), axes.extent * axes.inner}.from(lines.outer.begin, lines.inner.begin);
    const Destination to = Destination{frame.at(y), from.pitch}.from(lines.outer.begin, lines.inner.begin);
    if (axes.inner == 1) return frame.kernels.softmax_rows(from, lines.outer.size(), axes.extent, op.log, to);
    for (int64_t outer = 0; outer < lines.outer.size(); ++outer)
      frame.kernels.softmax_columns({from[outer], axes.inner}, axes.extent, lines.inner.size(), op.log,
                                    {to[outer], axes.inner});
  });
}

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Norm& op) {
  const RowsOperand x = preparation.rows(node.inputs[ir::Norm::kX]);
  const RowsOperand y = preparation.rows(node.outputs[0]);
  const ir::ValueId scale = node.inputs[ir::Norm::kScale];
  const ir::ValueId bias = node.inputs[ir::Norm::kBias];
  const int last = static_cast<int>(preparation.shape(x.id).size()) - 1;
  const AxisSplit axes = split_at(preparation.shape(x.id), last, last);
  return over_lines(preparation, "norm", axes, [=](const Frame& frame, Lines lines) {
    frame.kernels.norm_rows(x.source(frame).from(lines.outer.begin), frame.at(scale), frame.at(bias),
                            lines.outer.size(), axes.extent, op.epsilon, op.centred,
                            y.destination(frame).from(lines.outer.begin));
  });
}

}  // namespace darter::cpu
