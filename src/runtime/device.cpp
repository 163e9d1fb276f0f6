#include "runtime/device.h"

#include <charconv>

#include "base/format.h"
#include "cpu/backend.h"
#include "darter/session.h"
#include "runtime/warning.h"
#ifdef DARTER_WITH_CUDA
#include "cuda/backend.h"
#endif

namespace darter::runtime {
namespace {

#ifdef DARTER_WITH_CUDA
int count_gpus() { return cuda::device_count(); }
bool seems_to_have_gpu() { return cuda::seems_to_have_gpu(); }
std::shared_ptr<plan::Device> open_gpu(int ordinal) { return cuda::open_device(ordinal); }
#else
int count_gpus() { return 0; }
bool seems_to_have_gpu() { return false; }
std::shared_ptr<plan::Device> open_gpu(int ordinal) {
  fail(
      "cannot use the GPU cuda:{}: this Darter was built without CUDA; build it with nvcc, or use the device "
      "cpu",
      ordinal);
}
#endif

int ordinal_in(const std::string& device) {
  if (device == "auto" || device == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  int ordinal = -1;
  if (device.starts_with(kPrefix)) {
    const char* end = device.data() + device.size();
    if (std::from_chars(device.data() + kPrefix.size(), end, ordinal).ptr != end) ordinal = -1;
  }
  if (ordinal < 0) fail("unknown device '{}': use auto, cpu, cuda or cuda:N", device);
  return ordinal;
}

}  // namespace

std::shared_ptr<plan::Device> open_device(const Options& options) {
  if (options.threads < 0 || options.threads > cpu::kMostThreads) {
    fail("cannot use {} threads: ask for 1 to {}, or 0 for every core", options.threads, cpu::kMostThreads);
  }
  if (options.device == "cpu" || (options.device == "auto" && count_gpus() == 0)) {
    if (options.device == "auto" && seems_to_have_gpu()) warn("the model runs on the CPU: " + gpu_problem());
    return cpu::open_device({options.threads, options.pin_threads});
  }
  return open_gpu(ordinal_in(options.device));
}

std::string gpu_problem() {
  try {
    open_gpu(0);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::string device_id(const plan::Device& device) {
  const std::optional<int> ordinal = device.capabilities().cuda_ordinal;
  return ordinal ? text("cuda:{}", *ordinal) : "cpu";
}

}  // namespace darter::runtime

int darter::gpu_count() { return runtime::count_gpus(); }
