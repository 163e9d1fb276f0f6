#include "cpu/machine.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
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
#endif

// The best first.
std::vector<Kernels> runnable_kernels() {
  std::vector<Kernels> result;
#if defined(__x86_64__) && !defined(DARTER_BASELINE_ONLY)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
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

Kernels choose_kernels() {
  const std::vector<Kernels> runnable = runnable_kernels();
  const char* setting = std::getenv("DARTER_CPU_ISA");
  const std::string wanted = setting ? setting : "";
  if (wanted == "baseline") return runnable.back();
  for (const Kernels& kernels : runnable) {
    if (wanted == kernels.name) return kernels;
  }
  // The setting is a ceiling, so one above what the processor has changes nothing.
  if (wanted == "avx_vnni" && runnable.size() > 2) return runnable[1];
  if (wanted.empty() || wanted == "avx512" || wanted == "avx_vnni" || wanted == "avx2")
    return runnable.front();
  fail("DARTER_CPU_ISA is \"{}\"; set it to avx512, avx_vnni, avx2 or baseline, or leave it unset", wanted);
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
