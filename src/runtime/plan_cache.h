#pragma once

#include <list>
#include <unordered_map>

#include "onnx/model.h"
#include "plan/device.h"

namespace darter::runtime {

// What one model's plans may hold together. They share their weights and their arena, so most cost little
// more than their graph, and hundreds fit.
constexpr size_t kPlanBudget = size_t{128} << 20;

// An estimate of what a program holds besides its constants and the arena.
size_t bytes_held(const plan::Program& program);

struct CachedPlan {
  std::unique_ptr<plan::Program> program;  // Null for a region whose results are all constant.

  // The rest is for a region of a model that is driven.
  struct Result {
    Array constant;          // Empty if the program's next output is the result.
    std::vector<int> order;  // The Transpose that turns that output into it, if any.
  };
  std::vector<Result> results;
  bool refuses_padding = false;
};

// Drops the plans that were used longest ago, once all of them exceed the budget.
class PlanCache {
 public:
  // `key` tells apart whatever else than the inputs' shapes and deciding elements a plan was made for.
  // The plans that these two give last until the next insertion.
  CachedPlan* find(std::string key, std::span<const onnx::Binding> inputs);
  CachedPlan& insert(std::string key, std::span<const onnx::Binding> inputs,
                     const std::vector<int>& deciding_inputs, CachedPlan plan);

 private:
  struct Entry {
    std::string key;
    std::vector<std::pair<int, Array>> deciding;
    CachedPlan plan;
  };
  struct Constant {
    size_t bytes = 0;
    int holders = 0;
  };

  // Adds the entry to the accounts with a change of 1, or takes it out with -1.
  void account(const Entry& entry, int change);

  std::list<Entry> entries_;  // The most recently used first.
  std::unordered_multimap<std::string_view, std::list<Entry>::iterator> index_;
  std::unordered_map<const std::byte*, Constant> constants_;
  size_t bytes_ = 0;
};

}  // namespace darter::runtime
