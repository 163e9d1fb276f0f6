// The device memory that one model's programs share.
#pragma once

#include <string>

#include "base/memo.h"
#include "cuda/common/binding.h"
#include "cuda/pools.h"

namespace darter::cuda {

// As large as the largest plan so far.
class Arena {
 public:
  explicit Arena(Pools& pools) : pools_(pools) {}

  // The base of at least `bytes`. Growing moves it and loses its content.
  std::byte* reserve(size_t bytes);
  size_t bytes() const { return bytes_; }

 private:
  Pools& pools_;
  plan::Buffer buffer_;
  size_t bytes_ = 0;
};

class ConstantStore final : public Constants {
 public:
  explicit ConstantStore(Pools& pools) : pools_(pools) {}

  plan::Buffer get(const std::string& key, const std::function<Array()>& make) override;
  // Call after each plan. Waits for the uploads, and frees what no plan needs any more.
  void settle();

 private:
  Pools& pools_;
  Stream stream_ = make_stream();
  Memo memo_;
};

// Made with make_on().
struct Workspace {
  Workspace(std::shared_ptr<Lanes> model_lanes, Pools& device_pools)
      : lanes(std::move(model_lanes)), pools(device_pools) {}

  std::shared_ptr<Lanes> lanes;
  Pools& pools;
  // Graphs are captured on a stream that nobody else sees, so no other thread's work can slip into them.
  Stream capture = make_stream();
  Arena arena{pools};
  ConstantStore constants{pools};
};

}  // namespace darter::cuda
