#include "runtime/plan_cache.h"

#include <algorithm>

namespace darter::runtime {
namespace {

// With their names, shapes and layouts, and for a step its kernel's arguments and its part of a CUDA graph.
constexpr size_t kValueBytes = 512, kStepBytes = 2048, kEntryBytes = 1024;

void add_shapes(std::string& key, std::span<const onnx::Binding> inputs) {
  for (const onnx::Binding& input : inputs) {
    key += static_cast<char>(input.shape.size());
    key.append(reinterpret_cast<const char*>(input.shape.data()), input.shape.size() * sizeof(int64_t));
  }
}

size_t stored_bytes(const Array& array) {
  size_t bytes = size_of(array.dtype());
  for (size_t axis = 0; axis < array.shape().size(); ++axis)
    bytes *= array.strides()[axis] != 0 ? array.shape()[axis] : 1;
  return bytes;
}

}  // namespace

size_t bytes_held(const plan::Program& program) {
  const plan::Schedule& schedule = program.schedule();
  return schedule.layout.graph.values.size() * kValueBytes + schedule.steps.size() * kStepBytes;
}

CachedPlan* PlanCache::find(std::string key, std::span<const onnx::Binding> inputs) {
  add_shapes(key, inputs);
  const auto is_given = [&](const std::pair<int, Array>& kept) {
    const Array& given = inputs[kept.first].value;
    return given && std::memcmp(kept.second.data(), given.dense().data(), kept.second.bytes()) == 0;
  };
  for (auto [found, end] = index_.equal_range(key); found != end; ++found) {
    Entry& entry = *found->second;
    if (!std::all_of(entry.deciding.begin(), entry.deciding.end(), is_given)) continue;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &entry.plan;
  }
  return nullptr;
}

CachedPlan& PlanCache::insert(std::string key, std::span<const onnx::Binding> inputs,
                              const std::vector<int>& deciding_inputs, CachedPlan plan) {
  add_shapes(key, inputs);
  Entry& entry = entries_.emplace_front(Entry{std::move(key), {}, std::move(plan)});
  for (const int input : deciding_inputs) entry.deciding.emplace_back(input, inputs[input].value.clone());
  index_.emplace(entry.key, entries_.begin());
  account(entry, 1);

  // A model that is driven needs several plans for each run, however large they are.
  constexpr size_t kFewestPlans = 32;
  while (bytes_ > kPlanBudget && entries_.size() > kFewestPlans) {
    const auto last = std::prev(entries_.end());
    account(*last, -1);
    auto found = index_.equal_range(last->key).first;
    while (found->second != last) ++found;
    index_.erase(found);
    entries_.pop_back();
  }
  return entry.plan;
}

// A constant counts while exactly one plan holds it: tables and position embeddings do, and weights do not.
void PlanCache::account(const Entry& entry, int change) {
  std::unordered_map<const std::byte*, size_t> held;
  const auto hold = [&](const Array& array) {
    if (array) held[array.data()] = stored_bytes(array);
  };
  for (const CachedPlan::Result& result : entry.plan.results) hold(result.constant);
  bytes_ += change * kEntryBytes;
  if (const plan::Program* program = entry.plan.program.get()) {
    bytes_ += change * bytes_held(*program);
    for (const ir::Value& value : program->schedule().layout.graph.values) hold(value.constant);
  }
  for (const auto& [address, bytes] : held) {
    Constant& constant = constants_.try_emplace(address, Constant{bytes}).first->second;
    if (constant.holders == 1) bytes_ -= constant.bytes;
    constant.holders += change;
    if (constant.holders == 1) bytes_ += constant.bytes;
    if (constant.holders == 0) constants_.erase(address);
  }
}

}  // namespace darter::runtime
