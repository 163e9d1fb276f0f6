#pragma once

#include "onnx/script/script.h"
#include "runtime/driver/memory.h"
#include "runtime/plan_cache.h"

namespace darter::runtime {

// The next of eight sizes for each doubling, so that padding adds at most an eighth to the work.
int64_t bucket_for(int64_t rows);

// Plans and runs the parts of a model that go to the device.
class Regions {
 public:
  // Takes a lowered graph through the passes and to the back end.
  using Compile = std::function<std::unique_ptr<plan::Program>(ir::Graph graph, Memo& memo)>;

  Regions(const onnx::File& file, Memory& memory, PlanCache& plans, Compile compile)
      : file_(file), memory_(memory), plans_(plans), compile_(std::move(compile)) {}

  // `setting` tells apart the plans that `compile` makes of one graph, as for two precisions.
  std::vector<Value> run(const onnx::Region& region, const std::vector<Value>& inputs, char setting);
  // Rows of a dense table on the device.
  Value gather(const Value& table, std::vector<int64_t> rows);

 private:
  struct Operands;

  const CachedPlan& plan_for(const onnx::Region& region, const Operands& operands, int64_t padded_rows,
                             char setting);
  Value staged(const Value& value, const ir::Type& stored, const std::vector<int>& order);
  std::vector<Value> launch(plan::Program& program, const std::vector<Value>& inputs);

  const onnx::File& file_;
  Memory& memory_;
  PlanCache& plans_;
  Compile compile_;
  // A memo forgets what its last plan did not use, so regions cannot share one.
  std::unordered_map<const onnx::Region*, Memo> memos_;
};

}  // namespace darter::runtime
