#include "cpu/backend.h"

#include <unistd.h>

#include <chrono>
#include <cstring>
#include <new>
#include <tuple>

#include "base/cores.h"
#include "base/format.h"
#include "base/registry.h"
#include "cpu/context.h"

namespace darter::cpu {
namespace {

using Clock = std::chrono::steady_clock;

constexpr plan::Capabilities kCapabilities{
    .host_memory = true,
    .time_shared = true,
    .fastest_precision = Precision::bf16,
    // A CPU gains little from a batch, and each frame of one waits for all the others.
    .default_batch = 1};

// Work is done by the time that it is queued, so there is never anything to wait for.
class Event : public plan::Event {
 public:
  void record(plan::Lane /*lane*/) override { time_ = Clock::now(); }
  void block(plan::Lane /*lane*/) override {}
  void wait() override {}
  double milliseconds_since(const plan::Event& start) const override {
    return std::chrono::duration<double, std::milli>(time_ - static_cast<const Event&>(start).time_).count();
  }

 private:
  Clock::time_point time_;
};

class Lanes : public plan::Lanes {
 public:
  void copy(void* to, const void* from, size_t bytes, plan::Lane /*lane*/) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void launch(plan::Lane /*lane*/, const std::function<void(void*)>& queue) override { queue(nullptr); }
  std::unique_ptr<plan::Event> make_event() override { return std::make_unique<Event>(); }
  void wait(plan::Lane /*lane*/) override {}
  void* native_stream(plan::Lane /*lane*/) const override { return nullptr; }
};

class Device : public plan::Device, public std::enable_shared_from_this<Device> {
 public:
  Device(Machine machine, const Teams::Options& threads) : machine_(std::move(machine)), teams_(threads) {}

  std::string name() const override {
    const int threads = teams_.threads();
    return text("{} ({}, {} thread{})", machine_.name, machine_.kernels.name, threads,
                threads == 1 ? "" : "s");
  }
  const plan::Capabilities& capabilities() const override { return kCapabilities; }

  std::unique_ptr<plan::Context> make_context() override {
    return cpu::make_context({shared_from_this(), lanes_, machine_, teams_});
  }

  plan::Buffer allocate(size_t bytes, plan::Residence /*residence*/) override {
    static constexpr std::align_val_t kAlignment{plan::kBufferAlignment};
    return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
            [](std::byte* data) { operator delete(data, kAlignment); }};
  }

  void parallel_for(int count, const std::function<void(int)>& task) override {
    const Teams::Turn turn(teams_);
    turn.pool().run(count, [&](int64_t index, int /*thread*/) { task(static_cast<int>(index)); });
  }

 private:
  Machine machine_;
  Teams teams_;
  Lanes lanes_;
};

}  // namespace

std::shared_ptr<plan::Device> open_device(const Options& options) {
  const int cores = usable_cores();
  const Teams::Options threads{options.threads > 0 ? options.threads : cores, cores, options.pin_threads};
  Machine machine = describe_machine();
  // A forked child inherits the devices but not their threads, so the process is part of the key.
  static Registry<std::tuple<pid_t, int, bool, std::string>, Device> devices;
  return devices.get({getpid(), threads.threads, threads.pin, machine.kernels.name},
                     [&] { return std::make_shared<Device>(std::move(machine), threads); });
}

bool has_bf16() { return describe_machine().kernels.multiply_bf16 != nullptr; }

}  // namespace darter::cpu
