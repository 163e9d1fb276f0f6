// Runs the case table. Tests are named as in "cuda_f16.conv_3x3", so a filter picks a device or a case.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/format.h"
#include "case.h"
#include "cpu/backend.h"
#include "ref/evaluate.h"
#if DARTER_TEST_CUDA
#include "cuda/backend.h"
#include "cuda/common/target.h"
#endif

namespace darter::test {
namespace {

struct Device {
  std::string name;
  bool cuda = false;
  Precision precision = Precision::f32;
  std::string setting;  // Of DARTER_CUDA_PATH or DARTER_CPU_ISA.
};

std::vector<Device> devices() {
  return {
    {"cpu_f32", false, Precision::f32, ""},
#if defined(__x86_64__)
        {"cpu_avx512_f32", false, Precision::f32, "avx512"},
        {"cpu_avx_vnni_f32", false, Precision::f32, "avx_vnni"},
        {"cpu_avx2_f32", false, Precision::f32, "avx2"},
#endif
        {"cpu_baseline_f32", false, Precision::f32, "baseline"}, {"cpu_bf16", false, Precision::bf16, ""},
        {"cuda_f16", true, Precision::f16, ""}, {"cuda_bf16", true, Precision::bf16, ""},
        {"cuda_tf32", true, Precision::tf32, ""}, {"cuda_f32", true, Precision::f32, ""},
        {"cuda_portable_f16", true, Precision::f16, "portable"},
        {"cuda_portable_bf16", true, Precision::bf16, "portable"},
        {"cuda_ada_f16", true, Precision::f16, "ada"},
  };
}

// Relative L2 error allowed for one rounding.
double tolerance(Precision precision) {
  if (precision == Precision::f32) return 2e-5;
  return precision == Precision::bf16 ? 8e-3 : 1e-3;
}

void set_variable(const char* name, const std::string& value) {
  value.empty() ? unsetenv(name) : setenv(name, value.c_str(), 1);
}

std::unique_ptr<plan::Context> open(const Device& device, const std::string& variant) {
  set_variable(device.cuda ? "DARTER_CUDA_PATH" : "DARTER_CPU_ISA", device.setting);
  set_variable("DARTER_CUDA_VARIANT", variant);
  if (!device.cuda) {
    return device.precision == Precision::bf16 && !cpu::has_bf16()
               ? nullptr
               : cpu::open_device({.threads = 3})->make_context();
  }
#if DARTER_TEST_CUDA
  if (cuda::device_count() > 0) return cuda::open_device(0)->make_context();
#endif
  return nullptr;
}

// Other cards lack some variants, and then run the case with the nearest that they have.
bool has_every_kernel([[maybe_unused]] plan::Context& context) {
  bool hopper = false;
#if DARTER_TEST_CUDA
  context.lanes().launch(plan::Lane::compute,
                         [&](void* /*stream*/) { hopper = cuda::current_target().hopper_kernels; });
#endif
  return hopper;
}

// A tensor on the device between guard bytes. All ones is NaN in every float type, so the same pattern
// poisons outputs and shows up in any result that reads past an input.
class Guarded {
 public:
  Guarded(plan::Context& context, size_t bytes)
      : context_(context),
        host_(bytes + 2 * kGuard, kPoison),
        device_(context.device().allocate(host_.size(), plan::Residence::device)) {}

  std::byte* host() { return host_.data() + kGuard; }
  std::byte* device() const { return device_.get() + kGuard; }
  void upload() { copy(device_.get(), host_.data()); }
  void download() { copy(host_.data(), device_.get()); }
  bool guards_are_intact() const {
    return std::count(host_.begin(), host_.begin() + kGuard, kPoison) == kGuard &&
           std::count(host_.end() - kGuard, host_.end(), kPoison) == kGuard;
  }

  static constexpr std::byte kPoison{0xff};

 private:
  void copy(void* to, const void* from) {
    context_.lanes().copy(to, from, host_.size(), plan::Lane::compute);
    context_.lanes().wait(plan::Lane::compute);
  }

  static constexpr int kGuard = 1024;
  plan::Context& context_;
  std::vector<std::byte> host_;
  plan::Buffer device_;
};

std::vector<Array> run(plan::Context& context, plan::Program& program, const Maker& maker) {
  std::vector<Guarded> tensors;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  for (const Array& input : maker.inputs) {
    input.copy_to(input.dtype(), tensors.emplace_back(context, input.bytes()).host());
    inputs.push_back(tensors.back().device());
  }
  std::vector<Array> results;
  for (const ir::Port& port : maker.graph.outputs) {
    results.emplace_back(maker.graph.dtype(port.value), maker.graph.shape(port.value));
    outputs.push_back(tensors.emplace_back(context, results.back().bytes()).device());
  }
  for (Guarded& tensor : tensors) tensor.upload();
  const std::vector<std::byte> poison(program.schedule().arena_bytes, Guarded::kPoison);
  if (!poison.empty())
    context.lanes().copy(program.arena(), poison.data(), poison.size(), plan::Lane::compute);

  program.run(inputs, outputs);

  for (size_t i = 0; i < results.size(); ++i) {
    Guarded& tensor = tensors[inputs.size() + i];
    tensor.download();
    EXPECT_TRUE(tensor.guards_are_intact()) << "output " << i << " was overrun";
    std::copy_n(tensor.host(), results[i].bytes(), results[i].data());
  }
  return results;
}

std::string position(int64_t index, const Shape& shape) {
  Shape result(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) result[axis] = index % shape[axis];
  return to_string(result);
}

// The norm alone would let a few wrong elements hide in a large tensor, so each element is bounded too.
void compare(const Array& actual, const Array& expected, double allowed) {
  const Array wide_actual = actual.to(DType::f64);
  const Array wide_expected = expected.to(DType::f64);
  const double* got = wide_actual.values<double>().data();
  const double* want = wide_expected.values<double>().data();
  const int64_t count = expected.size();
  if (!is_float(expected.dtype())) {
    allowed = 0;
    EXPECT_TRUE(actual.ints() == expected.ints());
  }
  double norm = 0;
  for (int64_t i = 0; i < count; ++i) norm += std::isfinite(want[i]) ? want[i] * want[i] : 0;
  const double typical = std::sqrt(norm / static_cast<double>(std::max<int64_t>(count, 1)));

  double error = 0;
  int64_t wrong = 0;
  std::string examples;
  for (int64_t i = 0; i < count; ++i) {
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    const double difference = std::abs(got[i] - want[i]);
    error += difference * difference;
    if (std::isfinite(difference) && difference <= 10 * allowed * (typical + std::abs(want[i]))) continue;
    // The first few, and then ever more sparsely, which shows a pattern.
    if (++wrong <= 4 || (wrong & (wrong - 1)) == 0) {
      examples += text(" {}: {:.5g} for {:.5g};", position(i, expected.shape()), got[i], want[i]);
    }
  }
  ASSERT_EQ(wrong, 0) << "wrong elements of " << to_string(expected.shape()) << ":" << examples;
  EXPECT_LE(std::sqrt(error), allowed * std::sqrt(norm));
}

class CaseTest : public testing::Test {
 public:
  CaseTest(Device device, const Case& one) : device_(std::move(device)), case_(one) {}

  void TestBody() override {
    if (!open(device_, "")) GTEST_SKIP() << (device_.cuda ? "there is no GPU" : "the CPU has no bf16");
    Maker maker(device_.precision, device_.cuda ? storage_type(device_.precision) : DType::f32);
    case_.build(maker);
    ir::verify(maker.graph);
    if (case_.hopper_only && !has_every_kernel(*open(device_, "")))
      GTEST_SKIP() << "it needs Hopper's kernels";
    const std::vector<Array> expected = ref::evaluate(maker.original.value_or(maker.graph), maker.inputs);
    check(maker, expected, "");
    if (device_.name != "cuda_f16" && device_.name != "cuda_bf16") return;
    for (const std::string& variant : case_.cuda_variants) check(maker, expected, variant);
  }

 private:
  void check(const Maker& maker, const std::vector<Array>& expected, const std::string& variant) const {
    const auto context = open(device_, variant);
    const auto program = context->compile(maker.graph);
    std::string kernels;
    for (const plan::Step& step : program->schedule().steps) kernels += " " + step.kernel;
    SCOPED_TRACE("kernels:" + kernels);
    if (!variant.empty() && has_every_kernel(*context)) {
      EXPECT_NE(kernels.find(" " + variant), std::string::npos) << variant << " was not chosen";
    }
    const std::vector<Array> first = run(*context, *program, maker);
    const std::vector<Array> second = run(*context, *program, maker);
    for (size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(text("output {}", i));
      compare(first[i], expected[i], tolerance(device_.precision) * std::sqrt(case_.roundings));
      EXPECT_EQ(std::memcmp(first[i].data(), second[i].data(), first[i].bytes()), 0) << "two runs differ";
    }
  }

  Device device_;
  const Case& case_;
};

}  // namespace
}  // namespace darter::test

int main(int argc, char** argv) {
  using namespace darter::test;
  testing::InitGoogleTest(&argc, argv);
  for (const Device& device : devices()) {
    for (const Case& one : all_cases()) {
      if (device.cuda ? one.cpu_only : one.gpu_only) continue;
      if (one.hopper_only && device.name != "cuda_f16" && device.name != "cuda_bf16") continue;
      // Another device in the list has the same kernels for f32.
      if ((device.setting == "avx512" || device.setting == "avx_vnni") && !one.name.starts_with("integer"))
        continue;
      testing::RegisterTest(device.name.c_str(), one.name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                            [device, &one]() -> testing::Test* { return new CaseTest(device, one); });
    }
  }
  return RUN_ALL_TESTS();
}
