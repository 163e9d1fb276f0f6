// Under LD_PRELOAD, hides AVX-512, VNNI and AMX from the libraries that a process loads later, since ONNX
// Runtime has no setting for that. It has Linux trap each CPUID instruction, which needs `cpuid_fault` in
// /proc/cpuinfo.
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

bool allow_cpuid(bool allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1 : 0) == 0; }

void answer(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (std::memcmp(reinterpret_cast<const void*>(registers[REG_RIP]), "\x0f\xa2", 2) != 0) {
    std::signal(SIGSEGV, SIG_DFL);
    return;
  }
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]),
             part = static_cast<unsigned>(registers[REG_RCX]);
  unsigned a = 0, b = 0, c = 0, d = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, part, a, b, c, d);
  allow_cpuid(false);
  if (leaf == 7 && part == 0) {
    constexpr unsigned kAmx = 1U << 22 | 1U << 24 | 1U << 25;
    b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VNNI);
    d &= ~kAmx;
  } else if (leaf == 7 && part == 1) {
    a &= ~(bit_AVXVNNI | bit_AVX512BF16);
    d = 0;  // The later kinds of VNNI, and AVX10.
  }
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

[[gnu::constructor]] void start() {
  struct sigaction action {};
  action.sa_sigaction = answer;
  action.sa_flags = SA_SIGINFO;
  if (sigaction(SIGSEGV, &action, nullptr) == 0 && allow_cpuid(false)) return;
  std::perror("cannot trap CPUID");
  std::_Exit(1);
}

}  // namespace
