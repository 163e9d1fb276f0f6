#include "cuda/workspace.h"

#include "cuda/error.h"

namespace darter::cuda {

std::byte* Arena::reserve(size_t bytes) {
  if (!buffer_ || bytes > bytes_) {
    // The old and the new may not fit side by side. If the new fails, the next run reserves again.
    buffer_.reset();
    bytes_ = 0;
    buffer_ = pools_.allocate(bytes, plan::Residence::device);
    bytes_ = bytes;
  }
  return buffer_.get();
}

plan::Buffer ConstantStore::get(const std::string& key, const std::function<Array()>& make) {
  const auto entry = memo_.get<plan::Buffer>(key, [&] {
    const Array array = make().dense();
    plan::Buffer buffer = pools_.allocate(array.bytes(), plan::Residence::device);
    // A copy from pageable memory returns once the driver has staged it, so the array may go.
    check(cudaMemcpyAsync(buffer.get(), array.data(), array.bytes(), cudaMemcpyHostToDevice, stream_.get()),
          "upload the weights");
    return buffer;
  });
  return {entry, entry->get()};
}

void ConstantStore::settle() {
  check(cudaStreamSynchronize(stream_.get()), "upload the weights");
  memo_.sweep();
}

}  // namespace darter::cuda
