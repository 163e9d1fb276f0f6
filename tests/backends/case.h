// The case table. Each case is a small graph that every back end, instruction set, precision and named
// variant runs against ref. A file of cases registers them with `const bool registered = add_cases({...});`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace darter::test {

// Builds a case's graph as the passes would leave it, with seeded data that the precision holds exactly.
class Maker {
 public:
  using ValueId = ir::ValueId;

  Maker(Precision precision, DType storage) : precision_(precision), storage_(storage) {}

  // Uniform in low..high.
  Array random(Shape shape, float low = -1, float high = 1);
  Array random_integers(DType dtype, Shape shape, int64_t low, int64_t high);

  // Random, in the storage type.
  ValueId input(Shape shape, float low = -1, float high = 1);
  // In the array's own type.
  ValueId input(Array array);
  ValueId constant(Array array) { return graph.add_constant(std::move(array)); }

  // Float results are narrowed to the storage type.
  std::vector<ValueId> add_all(ir::Op op, std::vector<ValueId> operands);
  ValueId add(ir::Op op, std::vector<ValueId> operands) {
    return add_all(std::move(op), std::move(operands))[0];
  }
  // Keeps a result in f32.
  ValueId wide(ValueId id);
  // With random weights that keep the signal's size. Pass `residual` when the op has one.
  ValueId conv(ValueId x, int64_t filters, const ir::Conv& op, ValueId residual = -1);
  void output(ValueId id);

  Precision precision() const { return precision_; }

  ir::Graph graph;
  std::optional<ir::Graph> original;  // If there is one, ref runs this graph instead.
  std::vector<Array> inputs;

 private:
  uint32_t next_random();

  Precision precision_;
  DType storage_;
  uint64_t state_ = 1;
};

struct Case {
  std::string name;  // Letters, digits and underscores.
  std::function<void(Maker&)> build;
  // Values of DARTER_CUDA_VARIANT under which the case runs as well as under none. Each must be chosen.
  std::vector<std::string> cuda_variants;
  // How many times in a row the graph rounds its signal. The errors add up, so the tolerance grows with it.
  int roundings = 1;
  // Large enough to fill a GPU, and so too slow to repeat for each instruction set of a CPU.
  bool gpu_only = false;
  // It has nodes that the passes make only for a CPU.
  bool cpu_only = false;
  bool hopper_only = false;  // It is for kernels that only Hopper has, and only in 16-bit precisions.
};

bool add_cases(std::vector<Case> cases);
std::vector<Case>& all_cases();

// A square window padded by half its reach.
ir::Window same_window(int size, int stride = 1, int dilation = 1);

}  // namespace darter::test
