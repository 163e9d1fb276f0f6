#include "cpu/machine.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

#include "base/format.h"

namespace darter::cpu {
namespace {

#if defined(__x86_64__) && !defined(DARTER_BASELINE_ONLY)
bool has_avx_vnni() {
  unsigned features = 0, unused = 0;
  return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 && (features & bit_AVXVNNI) != 0;
}

// Linux gives a process the registers only once it has asked, and refuses if a signal stack is too small.
bool may_use_amx() {
  constexpr unsigned kBf16TilesAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned features = 0, unused = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kBf16TilesAndInt8) == kBf16TilesAndInt8 && __builtin_cpu_supports("avx512bf16") &&
         __builtin_cpu_supports("avx512vnni") && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

// The best first.
std::vector<Kernels> runnable_kernels([[maybe_unused]] bool wants_amx) {
  std::vector<Kernels> result;
#if defined(__x86_64__) && !defined(DARTER_BASELINE_ONLY)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (wants_amx && may_use_amx()) result.push_back(avx512::amx_kernels());
    result.push_back(avx512::kernels(__builtin_cpu_supports("avx512vnni") != 0));
    if (!__builtin_cpu_supports("avx512bf16")) result.back().multiply_bf16 = nullptr;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (has_avx_vnni()) result.emplace_back(avx2::kernels(true)).name = "avx_vnni";
    // AVX2 by name is the plain one, so that any machine can test and time it.
    result.push_back(avx2::kernels(false));
  }
#endif
#ifdef __aarch64__
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
    result.emplace_back(baseline::kernels(true)).name = "neon_dot";
#endif
  result.push_back(baseline::kernels(false));
  return result;
}

// The setting is a ceiling, so one above what the processor has changes nothing.
Kernels choose_kernels() {
  const char* setting = std::getenv("DARTER_CPU_ISA");
  const std::string wanted = setting != nullptr && *setting != 0 ? setting : "amx";
  const std::vector<Kernels> runnable = runnable_kernels(wanted == "amx");
  constexpr std::array<std::string_view, 7> kBestFirst{"amx",      "avx512", "avx_vnni", "avx2",
                                                       "neon_dot", "neon",   "baseline"};
  const auto* ceiling = std::ranges::find(kBestFirst, wanted);
  if (ceiling == kBestFirst.end())
    fail("DARTER_CPU_ISA is \"{}\"; set it to amx, avx512, avx_vnni, avx2 or baseline, or leave it unset",
         wanted);
  for (const Kernels& kernels : runnable) {
    if (std::find(ceiling, kBestFirst.end(), kernels.name) != kBestFirst.end()) return kernels;
  }
  return runnable.back();
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

int64_t second_level_bytes() {
  // The first two entries are the first level's data and instructions. Sizes are in KiB.
  int64_t size = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> size;
  constexpr int64_t kSmallest = 256 << 10;
  constexpr int64_t kLargest = 2 << 20;  // Anything larger is shared between cores.
  return std::clamp(size << 10, kSmallest, kLargest);
}

}  // namespace

Machine describe_machine() { return {processor_name(), choose_kernels(), second_level_bytes()}; }

}  // namespace darter::cpu
