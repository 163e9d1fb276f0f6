#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "darter/options.h"
#include "darter/tensor.h"
#include "darter/warning.h"

namespace darter {

/// As in "0.1.0".
DARTER_API const char* version();

/// The GPUs that can be used: none without a driver, or in a build without CUDA.
DARTER_API int gpu_count();

/// An input or output as the model declares it.
struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  /// -1 where an extent is open. Absent if even the rank is.
  std::optional<std::vector<std::int64_t>> shape;
  /// The name of each open extent, or "".
  std::vector<std::string> symbols;
};

/// What a model file says about itself.
struct ModelInfo {
  std::vector<TensorInfo> inputs, outputs;
  std::map<std::string, std::string> metadata;
  std::string producer, graph_name, domain, description, graph_description;
  std::int64_t version = 0;
};

/// One ONNX model on one device: tensors in, tensors out. Everything that fails throws an Error.
class DARTER_API Session {
 public:
  explicit Session(const std::string& path, const Options& options = {});
  /// From the bytes of a model that has no external data. They are copied.
  explicit Session(std::span<const std::byte> model, const Options& options = {});
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  const ModelInfo& info() const;
  /// "cpu" or "cuda:N".
  std::string device() const;
  /// At the default precision, this changes to tf32 once a run has overflowed f16.
  Precision precision() const;
  /// The cudaStream_t on which the model runs, or null on a CPU. Work that writes an input in the GPU's
  /// memory must be finished, or ordered before this stream, when run() is called.
  void* stream() const;

  /// Takes the inputs in the order of info().inputs, and returns when the outputs are complete. They are new,
  /// and may outlive the session. They are on the GPU if any input is, and otherwise on the host.
  /// The first call with a new set of shapes makes a plan for it. Threads may share a session, and take
  /// turns.
  std::vector<Tensor> run(std::span<const Tensor> inputs);
  /// The same, with the inputs by name.
  std::vector<Tensor> run(const std::map<std::string, Tensor>& inputs);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace darter
