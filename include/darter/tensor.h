#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "darter/error.h"
#include "darter/types.h"

namespace darter {

/// Dense, row-major elements in the memory of the host or of a GPU. Copies share the elements.
class DARTER_API Tensor {
 public:
  static constexpr int kHost = -1;

  /// A tensor of f32 with no elements.
  Tensor() = default;
  /// New host memory, not initialised.
  Tensor(DType dtype, std::vector<std::int64_t> shape);
  /// Elements that are already somewhere: on the host, or on the GPU whose CUDA ordinal is `device`. They
  /// must last as long as the tensor and its copies, which hold on to `owner` for that purpose. Elements on
  /// the session's own device are read in place if they are aligned to their element, or on a GPU to 64
  /// bytes.
  Tensor(DType dtype, std::vector<std::int64_t> shape, void* data, std::shared_ptr<const void> owner = {},
         int device = kHost);

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  void* data() const { return data_; }
  int device() const { return device_; }
  /// The number of elements.
  std::int64_t size() const;
  std::size_t bytes() const;

 private:
  DType dtype_ = DType::f32;
  std::vector<std::int64_t> shape_{0};
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  int device_ = kHost;
};

}  // namespace darter
