#include "runtime/model_files.h"

#include <utility>

namespace darter::runtime {
namespace {

thread_local ModelFiles* current = nullptr;

}  // namespace

ModelFiles::ModelFiles() : outer_(std::exchange(current, this)) {}
ModelFiles::~ModelFiles() { current = outer_; }

onnx::Model ModelFiles::open(const std::string& path) {
  if (current == nullptr) return onnx::Model::open(path);
  const auto known = current->models_.find(path);
  if (known != current->models_.end()) return known->second;
  return current->models_.emplace(path, onnx::Model::open(path)).first->second;
}

}  // namespace darter::runtime
