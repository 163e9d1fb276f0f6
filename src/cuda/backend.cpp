#include "cuda/backend.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/format.h"
#include "base/registry.h"
#include "cuda/choice/estimate.h"
#include "cuda/common/target.h"
#include "cuda/error.h"
#include "cuda/footprint.h"
#include "cuda/program.h"

namespace darter::cuda {
namespace {

// Small batches of different models overlap only if they are on different streams. More streams than this
// would share the hardware's queues anyway.
constexpr size_t kMostSetsOfLanes = 4;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

class Device final : public plan::Device, public std::enable_shared_from_this<Device> {
 public:
  explicit Device(int ordinal) : gpu_(ordinal), pools_(make_on<Pools>(gpu_, gpu_)) {}

  std::string name() const override { return gpu_.name(); }
  const plan::Capabilities& capabilities() const override { return capabilities_; }
  std::unique_ptr<plan::Context> make_context() override;

  plan::Buffer allocate(size_t bytes, plan::Residence residence) override {
    try {
      return pools_->allocate(bytes, residence);
    } catch (const OutOfMemory& error) {
      // What is being allocated is an input or output of the latest plan, or grows with it.
      const std::lock_guard lock(mutex_);
      fail("{}; {}", error.what(),
           latest_.advice(latest_.bytes - std::min(latest_.bytes, bytes) + pools_->free_bytes()));
    }
  }

  void parallel_for(int count, const std::function<void(int)>& task) override {
    for (int index = 0; index < count; ++index) task(index);
  }

  const Gpu& gpu() const { return gpu_; }
  Pools& pools() const { return *pools_; }

  void note_plan(const Footprint& footprint) {
    const std::lock_guard lock(mutex_);
    latest_ = footprint;
  }

 private:
  struct SharedLanes {
    std::shared_ptr<Lanes> lanes;
    std::shared_ptr<void> users = std::make_shared<char>();  // Only its count matters.
  };

  // The set with the fewest models on it.
  std::shared_ptr<Lanes> lend_lanes() {
    const std::lock_guard lock(mutex_);
    auto least = std::min_element(
        lanes_.begin(), lanes_.end(),
        [](const SharedLanes& a, const SharedLanes& b) { return a.users.use_count() < b.users.use_count(); });
    if (least == lanes_.end() || (least->users.use_count() > 1 && lanes_.size() < kMostSetsOfLanes)) {
      least = lanes_.insert(lanes_.end(), {make_on<Lanes>(gpu_, gpu_)});
      pools_->watch(least->lanes);
    }
    return {least->users, least->lanes.get()};
  }

  const Gpu gpu_;
  const plan::Capabilities capabilities_{.cuda_ordinal = gpu_.ordinal(),
                                         .narrow_activations = true,
                                         .slow_first_run = true,
                                         .default_precision = Precision::f16,
                                         .fastest_precision = Precision::f16,
                                         .default_batch = 32,
                                         .alignment = 64};
  const std::shared_ptr<Pools> pools_;
  std::mutex mutex_;
  std::vector<SharedLanes> lanes_;
  Footprint latest_;
};

class Context final : public plan::Context {
 public:
  Context(std::shared_ptr<Device> device, std::shared_ptr<Lanes> lanes)
      : device_(std::move(device)),
        card_(device_->gpu().card()),
        workspace_(make_on<Workspace>(device_->gpu(), std::move(lanes), device_->pools())) {
    const Gpu::Current current(device_->gpu());
    const Target target = current_target();
    card_.compute_capability = target.compute_capability;
    card_.shared_bytes_per_block = target.shared_bytes_per_block;
    // Hopper's families would claim the convolutions before the mma.sync kernels were asked.
    card_.hopper_kernels = target.hopper_kernels && !variant_.starts_with("mma");
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() override {
    workspace_.reset();
    device_->pools().trim();
  }

  plan::Device& device() const override { return *device_; }
  plan::Lanes& lanes() const override { return *workspace_->lanes; }

  ir::IntegerLayers integer_layers() const override {
    // On Hopper, small batches gain more from its fusions and its split GEMM, which exist only in 16 bits.
    return {.any = true,
            .channel_multiple = 16,
            .least_mobile_intensity = 256,
            .least_results = card_.hopper_kernels && !insists_on_8_bits_ ? 2.5e6 : 0,
            .picks = true,
            .grids_from_zero = true,
            .f8 = card_.hopper_kernels};
  }

  // Roundings may cost passes of their own, and stand in the way of fusions.
  bool integers_pay(const ir::Graph& with, const ir::Graph& without) const override {
    const auto time_of = [&](const ir::Graph& graph) {
      return rough_microseconds(card_, choose_kernels(card_, graph, {}, 1));
    };
    return insists_on_8_bits_ || time_of(with) < card_.rates.rough.most_integer_time * time_of(without);
  }

  std::unique_ptr<plan::Program> compile(ir::Graph graph) override {
    const Gpu::Current current(device_->gpu());
    ChosenPlan chosen = choose_kernels(card_, std::move(graph), variant_);
    const Footprint footprint = Footprint::of(chosen.schedule);
    Pools& pools = device_->pools();
    if (footprint.largest_buffer > kMaxBufferElements) {
      fail(
          "this plan needs {} bytes ({} MiB) of GPU memory with a tensor of {} elements, and on a GPU a "
          "tensor holds at most {}; {}",
          footprint.bytes, footprint.bytes >> 20, footprint.largest_buffer, kMaxBufferElements,
          footprint.advice(pools.free_bytes() + workspace_->arena.bytes()));
    }
    try {
      std::unique_ptr<plan::Program> program = make_program(*workspace_, std::move(chosen));
      workspace_->arena.reserve(program->schedule().arena_bytes);
      device_->note_plan(footprint);
      return program;
    } catch (const OutOfMemory& error) {
      fail("{}; {}", error.what(), footprint.advice(pools.free_bytes()));
    }
  }

 private:
  const std::shared_ptr<Device> device_;
  Card card_;
  const std::string variant_ = setting("DARTER_CUDA_VARIANT");
  const bool insists_on_8_bits_ = !setting("DARTER_CUDA_KEEP_8_BITS").empty();
  std::shared_ptr<Workspace> workspace_;
};

std::unique_ptr<plan::Context> Device::make_context() {
  return std::make_unique<Context>(shared_from_this(), lend_lanes());
}

}  // namespace

std::shared_ptr<plan::Device> open_device(int ordinal) {
  static Registry<std::pair<pid_t, int>, Device> devices;  // A forked child cannot use its parent's.
  return devices.get({getpid(), ordinal}, [&] { return std::make_shared<Device>(ordinal); });
}

}  // namespace darter::cuda
