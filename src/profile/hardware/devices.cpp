#include "profile/hardware/devices.h"

#include <unistd.h>

#include <fstream>

#include "base/cores.h"
#include "base/format.h"
#include "runtime/device.h"
#ifdef DARTER_WITH_CUDA
#include "cuda/backend.h"
#include "cuda/error.h"
#endif

namespace darter::profile {
namespace {

// The first processor's value of a field, or "".
std::string cpu_field(std::string_view key) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with(key) && colon != std::string::npos) return line.substr(colon + 2);
  }
  return {};
}

std::vector<std::string> instruction_sets() {
  const std::string present = text(" {} {} ", cpu_field("flags"), cpu_field("Features"));
  std::vector<std::string> result;
  for (const char* name : {"sse2", "avx", "avx2", "fma", "f16c", "avx_vnni", "avx512f", "avx512_vnni",
                           "avx512_bf16", "amx_bf16", "asimd", "asimdhp", "bf16", "sve"}) {
    if (present.find(text(" {} ", name)) != std::string::npos) result.emplace_back(name);
  }
  return result;
}

std::vector<Cpu::Cache> caches() {
  std::vector<Cpu::Cache> result;
  while (true) {
    const std::string folder = text("/sys/devices/system/cpu/cpu0/cache/index{}/", result.size());
    int level = 0;
    int64_t kibibytes = 0;
    std::string type;
    std::ifstream(folder + "level") >> level;
    std::ifstream(folder + "size") >> kibibytes;
    std::ifstream(folder + "type") >> type;
    if (kibibytes == 0) return result;
    result.push_back({text("L{}{}", level,
                           type == "Data"          ? "d"
                           : type == "Instruction" ? "i"
                                                   : ""),
                      kibibytes << 10});
  }
}

#ifdef DARTER_WITH_CUDA
constexpr const char* kNoGpu =
    "none was found with a driver that is new enough; --device cuda gives the cause";

std::vector<Gpu> describe_gpus() {
  std::vector<Gpu> gpus;
  for (int ordinal = 0; ordinal < cuda::device_count(); ++ordinal) {
    cudaDeviceProp gpu{};
    cuda::check(cudaGetDeviceProperties(&gpu, ordinal), "describe a GPU");
    gpus.push_back({ordinal, gpu.name, gpu.major, gpu.minor, gpu.multiProcessorCount,
                    static_cast<int64_t>(gpu.totalGlobalMem), gpu.l2CacheSize,
                    static_cast<int64_t>(gpu.sharedMemPerMultiprocessor), gpu.regsPerMultiprocessor,
                    gpu.warpSize, gpu.asyncEngineCount});
  }
  return gpus;
}
#else
constexpr const char* kNoGpu = "this Darter was built without CUDA";

std::vector<Gpu> describe_gpus() { return {}; }
#endif

}  // namespace

Cpu describe_cpu() {
  Cpu cpu{cpu_field("model name"), instruction_sets(), static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN))};
  cpu.usable_cores = usable_cores();
  cpu.caches = caches();
  cpu.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return cpu;
}

Devices find_devices(Options options, bool measure) {
  Devices devices{describe_cpu(), describe_gpus()};
  if (options.device == "auto" && devices.gpus.empty()) devices.no_gpu_because = kNoGpu;
  if (options.device != "auto") {
    const std::optional<int> chosen = runtime::open_device(options)->capabilities().cuda_ordinal;
    if (chosen) devices.cpu.reset();
    std::erase_if(devices.gpus, [&](const Gpu& gpu) { return gpu.ordinal != chosen; });
  }
  const auto peaks_of = [&](std::string device) {
    options.device = std::move(device);
    return measure_all_peaks(*runtime::open_device(options)->make_context());
  };
  if (measure && devices.cpu) devices.cpu->peaks = peaks_of("cpu");
  for (Gpu& gpu : devices.gpus) {
    if (measure) gpu.peaks = peaks_of(text("cuda:{}", gpu.ordinal));
  }
  return devices;
}

}  // namespace darter::profile
