// Element-wise chains, copies and casts, with any strides and types.
//
// The tensor is cut into chunks of [rows][columns] that fit the first-level cache. Each input's chunk is used
// where it lies if it is dense, and is otherwise gathered into a buffer. Then each link is one pass of a
// vector kernel over the chunk, so interpreting the chain costs a few calls for two thousand elements.
#include <array>
#include <cstring>

#include "base/cast.h"
#include "cpu/operation.h"
#include "cpu/quantising.h"
#include "cpu/scalar.h"
#include "cpu/traversal.h"

namespace darter::cpu {
namespace {

// An operand's part of a chunk. Strides count its own elements.
struct Block {
  std::byte* data;
  int64_t row_stride, column_stride, rows, columns;

  bool operator==(const Block&) const = default;
  Block transposed() const { return {data, column_stride, row_stride, columns, rows}; }
  bool is_dense() const {
    return (column_stride == 1 || columns == 1) && (row_stride == columns || rows == 1);
  }
};

template <class Lane, class T>
void gather(const Block& block, Lane* to) {
  // A caller's bool may be any byte.
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  for (int64_t row = 0; row < block.rows; ++row) {
    const Stored* from = reinterpret_cast<const Stored*>(block.data) + row * block.row_stride;
    for (int64_t i = 0; i < block.columns; ++i)
      *to++ = cast<Lane>(static_cast<T>(from[i * block.column_stride]));
  }
}

template <class Lane, class T>
void scatter(const Lane* from, const Block& block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    T* to = reinterpret_cast<T*>(block.data) + row * block.row_stride;
    for (int64_t i = 0; i < block.columns; ++i) to[i * block.column_stride] = cast<T>(*from++);
  }
}

template <class Lane>
class Chain {
 public:
  Chain(Traversal traversal, std::vector<ir::Link> links, Split split)
      : traversal_(std::move(traversal)), links_(std::move(links)), split_(split) {}

  int64_t scratch_floats() const {
    return static_cast<int64_t>(traversal_.operands.size() * sizeof(Lane) / sizeof(float)) * kChunk;
  }

  void operator()(const Frame& frame, int64_t task) const {
    Blocks previous{};
    for (int64_t chunk = split_[task].begin; chunk < split_[task].end; ++chunk) {
      const Blocks blocks = locate(frame, chunk);
      run_chunk(frame, blocks, previous);
      previous = blocks;
    }
  }

 private:
  using Blocks = std::array<Block, ir::kMaxMapInputs + 1>;

  Blocks locate(const Frame& frame, int64_t chunk) const {
    const Shape& shape = traversal_.shape;
    const size_t row_axis = shape.size() - 2;
    const int64_t column = take(chunk, ceil_div(shape.back(), traversal_.columns)) * traversal_.columns;
    const int64_t row = take(chunk, ceil_div(shape[row_axis], traversal_.rows)) * traversal_.rows;
    Blocks blocks{};
    for (size_t i = 0; i < traversal_.operands.size(); ++i) {
      const Operand& operand = traversal_.operands[i];
      int64_t offset = row * operand.strides[row_axis] + column * operand.strides.back();
      int64_t rest = chunk;
      for (size_t axis = row_axis; axis-- > 0;) offset += take(rest, shape[axis]) * operand.strides[axis];
      blocks[i] = {frame.at<std::byte>(operand.id) + offset * size_of(operand.dtype),
                   operand.strides[row_axis], operand.strides.back(),
                   std::min(traversal_.rows, shape[row_axis] - row),
                   std::min(traversal_.columns, shape.back() - column)};
    }
    return blocks;
  }

  bool is_native(size_t operand) const { return traversal_.operands[operand].dtype == dtype_of<Lane>(); }
  bool is_vectorised(size_t operand) const { return std::is_same_v<Lane, float> && is_native(operand); }

  bool has_byte_rows(size_t operand, const Block& block) const {
    const DType dtype = traversal_.operands[operand].dtype;
    return std::is_same_v<Lane, float> && (dtype == DType::u8 || dtype == DType::boolean) &&
           block.column_stride == 1;
  }
  static uint8_t* byte_row(const Block& block, int64_t row) {
    return reinterpret_cast<uint8_t*>(block.data) + row * block.row_stride;
  }

  void widen_rows(const Frame& frame, size_t operand, const Block& block, float* to) const {
    const int64_t count = block.rows * block.columns, run = block.is_dense() ? count : block.columns;
    for (int64_t row = 0; row * run < count; ++row)
      frame.kernels.widen_bytes(byte_row(block, row), run, to + row * run);
    // A caller's bool may be any byte.
    if (traversal_.operands[operand].dtype == DType::boolean)
      frame.kernels.link({.fn = ir::Fn::clip, .b = 1}, to, nullptr, nullptr, count, to);
  }

  // Whether the last link's results are bytes of the output's type as they stand.
  bool gives_bytes() const {
    if (links_.empty()) return false;
    return traversal_.operands.back().dtype == DType::boolean ? ir::gives_truth(links_.back().fn)
                                                              : links_.back().fn == ir::Fn::quantise;
  }

  static void copy_floats(const Frame& frame, const Block& from, void* to, int64_t pitch) {
    frame.kernels.copy({reinterpret_cast<const float*>(from.data), from.row_stride, from.column_stride},
                       from.rows, from.columns, {static_cast<float*>(to), pitch});
  }

  void run_chunk(const Frame& frame, const Blocks& blocks, const Blocks& previous) const {
    const size_t last = traversal_.operands.size() - 1;
    const Block& output = blocks[last];
    const bool copies_rows = is_vectorised(last) && output.column_stride == 1;
    if (links_.empty() && copies_rows && is_vectorised(0))
      return copy_floats(frame, blocks[0], output.data, output.row_stride);

    Lane* buffer = reinterpret_cast<Lane*>(frame.scratch);
    std::array<const Lane*, ir::kMaxMapInputs> inputs{};
    for (size_t i = 0; i < last; ++i, buffer += kChunk) {
      inputs[i] = buffer;
      if (is_native(i) && blocks[i].is_dense()) {
        inputs[i] = reinterpret_cast<const Lane*>(blocks[i].data);
      } else if (blocks[i] == previous[i]) {
        continue;  // A broadcast operand is still in its buffer.
      } else if (is_vectorised(i)) {
        copy_floats(frame, blocks[i], buffer, output.columns);
      } else if (has_byte_rows(i, blocks[i])) {
        widen_rows(frame, i, blocks[i], reinterpret_cast<float*>(buffer));
      } else if (const Block turned = blocks[i].transposed(); has_byte_rows(i, turned)) {
        // By way of the result's buffer, which is still free.
        float* columns = frame.scratch + last * kChunk;
        widen_rows(frame, i, turned, columns);
        frame.kernels.copy({columns, 1, output.rows}, output.rows, output.columns,
                           {reinterpret_cast<float*>(buffer), output.columns});
      } else {
        with_type(traversal_.operands[i].dtype, []<class T>(T) { return &gather<Lane, T>; })(blocks[i],
                                                                                             buffer);
      }
    }

    const bool in_place = is_native(last) && output.is_dense() && !links_.empty();
    const Lane* x = inputs[0];
    for (const ir::Link& link : links_) {
      Lane* result = in_place && &link == &links_.back() ? reinterpret_cast<Lane*>(output.data) : buffer;
      const Lane* y = inputs[link.y];
      if (link.swapped && ir::operand_count(link.fn) == 1) std::swap(x, y);
      apply_link(frame.kernels, link, x, y, inputs[link.z], output.rows * output.columns, result);
      x = result;
    }
    if (in_place) return;
    if (copies_rows) {
      const Block dense{reinterpret_cast<std::byte*>(const_cast<Lane*>(x)), output.columns, 1, output.rows,
                        output.columns};
      return copy_floats(frame, dense, output.data, output.row_stride);
    }
    if (has_byte_rows(last, output) && gives_bytes()) {
      const int64_t count = output.rows * output.columns, run = output.is_dense() ? count : output.columns;
      for (int64_t row = 0; row * run < count; ++row)
        frame.kernels.narrow_to_bytes(reinterpret_cast<const float*>(x) + row * run, run,
                                      byte_row(output, row));
      return;
    }
    with_type(traversal_.operands[last].dtype, []<class T>(T) { return &scatter<Lane, T>; })(x, output);
  }

  Traversal traversal_;
  std::vector<ir::Link> links_;
  Split split_;
};

template <class Lane>
Operation prepare_chain(Traversal traversal, const ir::Map& op, Split split) {
  const Chain<Lane> chain(std::move(traversal), op.links, split);
  return {op.links.empty() ? "copy" : "map", split.parts, chain.scratch_floats(), chain};
}

Operation prepare_map(Traversal traversal, const ir::Map& op, Split split) {
  // Logic on masks is exact in floats, which have vector kernels.
  const bool is_logic = std::ranges::all_of(op.links, ir::gives_truth, &ir::Link::fn) &&
                        std::ranges::all_of(traversal.operands, [](const Operand& operand) {
                          return operand.dtype == DType::boolean;
                        });
  bool integer = op.integer && !is_logic;
  if (op.links.empty()) {
    // A copy goes through the lane that loses nothing on its way.
    DType& from = traversal.operands.front().dtype;
    DType& to = traversal.operands.back().dtype;
    const auto has_words = [](const Operand& operand) {
      return operand.strides.back() == 1 && std::all_of(operand.strides.begin(), operand.strides.end() - 1,
                                                        [](int64_t stride) { return stride % 4 == 0; });
    };
    if (from == DType::u8 && to == from && traversal.shape.back() % 4 == 0 && traversal.columns % 4 == 0 &&
        std::ranges::all_of(traversal.operands, has_words)) {
      traversal.shape.back() /= 4;
      traversal.columns /= 4;
      for (Operand& operand : traversal.operands)
        std::for_each(operand.strides.begin(), operand.strides.end() - 1,
                      [](int64_t& stride) { stride /= 4; });
      from = to = DType::f32;
    }
    if (from == to && size_of(from) >= 4) from = to = size_of(from) == 4 ? DType::f32 : DType::i64;
    integer = !is_float(from) || (!is_float(to) && to != DType::boolean);
  }
  return integer ? prepare_chain<int64_t>(std::move(traversal), op, split)
                 : prepare_chain<float>(std::move(traversal), op, split);
}

// Shuffles of channels and a picture's patches have tiny chunks, which take longer to find than to copy. So
// one loop steps along the longest near axis, and copies a chunk at each place.
std::optional<Operation> prepare_small_copies(const Preparation& preparation, Traversal traversal) {
  constexpr int64_t kSmallChunk = 512, kShortAxis = 8;
  Shape& shape = traversal.shape;
  const Operand from = traversal.operands.front(), to = traversal.operands.back();
  if (shape.size() < 3 || from.dtype != DType::f32 || to.dtype != DType::f32 || to.strides.back() != 1)
    return std::nullopt;
  const size_t row_axis = shape.size() - 2;
  if (shape[row_axis] * shape.back() > kSmallChunk) return std::nullopt;
  size_t along = row_axis - 1;
  if (along > 0 && shape[along] < std::min(kShortAxis, shape[along - 1])) --along;
  const int64_t rows = shape[row_axis], columns = shape.back();
  const Split places = Split::at_most(shape[along], 4 * kChunk / (rows * columns));
  shape[along] = places.parts;
  const Split split =
      preparation.share(element_count(shape) / (rows * columns), places.largest() * rows * columns);
  const auto run = [=](const Frame& frame, int64_t task) {
    for (int64_t index = split[task].begin; index < split[task].end; ++index) {
      const float* x = frame.at(from.id);
      float* y = frame.at(to.id);
      Range stretch{};
      int64_t rest = index;
      for (size_t axis = row_axis; axis-- > 0;) {
        const int64_t position = take(rest, shape[axis]);
        if (axis == along) stretch = places[position];
        x += (axis == along ? 0 : position) * from.strides[axis];
        y += (axis == along ? 0 : position) * to.strides[axis];
      }
      for (int64_t place = stretch.begin; place < stretch.end; ++place) {
        frame.kernels.copy({x + place * from.strides[along], from.strides[row_axis], from.strides.back()},
                           rows, columns, {y + place * to.strides[along], to.strides[row_axis]});
      }
    }
  };
  return Operation{"copy", split.parts, 0, run};
}

}  // namespace

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Map& op) {
  if (std::optional<Operation> quantising = prepare_quantising(preparation, node))
    return *std::move(quantising);
  Traversal traversal = plan_traversal(preparation, node);
  if (op.links.empty()) {
    if (std::optional<Operation> copies = prepare_small_copies(preparation, traversal))
      return *std::move(copies);
  }
  const auto passes = static_cast<int64_t>(op.links.size() + 1);
  const Split split = preparation.share(traversal.chunks(), traversal.rows * traversal.columns * passes);
  return prepare_map(std::move(traversal), op, split);
}

Operation prepare_interleaved_copies(const Preparation& preparation, std::span<const ir::Node> nodes) {
  std::vector<Operation> copies;
  for (const ir::Node& node : nodes) {
    Traversal traversal = plan_traversal(preparation, node);
    const Split split = Split::at_most(traversal.chunks(), kChunk / (traversal.rows * traversal.columns));
    copies.push_back(prepare_map(std::move(traversal), *node.as<ir::Map>(), split));
  }
  const Split split = preparation.share(copies[0].tasks, kChunk * std::ssize(nodes));
  return {"interleaved_copies", split.parts, copies[0].scratch_floats, [=](const Frame& frame, int64_t task) {
            for (int64_t part = split[task].begin; part < split[task].end; ++part) {
              for (const Operation& copy : copies) copy.run(frame, part);
            }
          }};
}

}  // namespace darter::cpu
