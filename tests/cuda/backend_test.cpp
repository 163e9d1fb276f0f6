// The back end around the kernels, whose answers are the case table's business.
#include "cuda/backend.h"

#include <gtest/gtest.h>

#include <thread>

#include "backends/case.h"
#include "cuda/driver.h"
#include "darter/error.h"

namespace darter::test {
namespace {

using plan::Lane;
using plan::Residence;

std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no failure";
}

// y = x + steps, through that many values in the arena which are all alive at once.
ir::Graph counting(const Shape& shape, int steps) {
  Maker m(Precision::f32, DType::f32);
  const ir::ValueId one = m.constant(Array::full(DType::f32, {}, 1));
  std::vector chain{m.graph.add_input({DType::f32, shape}, "x")};
  for (int i = 0; i < steps; ++i) chain.push_back(m.add(ir::Map{{{ir::Fn::add, 1}}}, {chain.back(), one}));
  ir::ValueId largest = chain.back();
  for (const ir::ValueId value : chain) largest = m.add(ir::Map{{{ir::Fn::max, 1}}}, {largest, value});
  m.output(largest);
  return m.graph;
}

TEST(Device, SaysWhyItCannotBeOpened) {
  const std::string message = failure_of([] { cuda::open_device(99); });
  EXPECT_NE(message.find(cuda::device_count() > 0 ? "no GPU cuda:99" : "--device cpu"), std::string::npos)
      << message;
}

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
    context_ = cuda::open_device(0)->make_context();
  }

  plan::Context& context() { return *context_; }

  // Queues a run on new buffers. The result is the first element of the output, once the lane has been waited
  // for.
  const float* start(plan::Program& program, int64_t count, float first) {
    const plan::Buffer x = keep(count, Residence::device);
    const plan::Buffer y = keep(count, Residence::device);
    const plan::Buffer result = keep(1, Residence::pinned);
    context().lanes().copy(x.get(), &first, sizeof(float), Lane::compute);
    program.run(std::vector<const void*>{x.get()}, std::vector<void*>{y.get()});
    context().lanes().copy(result.get(), y.get(), sizeof(float), Lane::compute);
    return reinterpret_cast<const float*>(result.get());
  }

  plan::Buffer keep(int64_t count, Residence residence) {
    return buffers_.emplace_back(context().device().allocate(count * sizeof(float), residence));
  }

 private:
  std::unique_ptr<plan::Context> context_;
  std::vector<plan::Buffer> buffers_;
};

TEST_F(Gpu, RunsOnMoreAddressesThanItKeepsGraphsFor) {
  const auto program = context().compile(counting({1000}, 3));
  std::vector<const float*> results(50);
  for (int i = 0; i < results.size(); ++i) results[i] = start(*program, 1000, static_cast<float>(i));
  context().lanes().wait(Lane::compute);
  for (int i = 0; i < results.size(); ++i) EXPECT_EQ(*results[i], i + 3);
}

TEST_F(Gpu, KeepsAProgramWorkingWhenTheArenaMoves) {
  const auto small = context().compile(counting({1000}, 3));
  const float* before = start(*small, 1000, 1);
  const auto large = context().compile(counting({1 << 22}, 5));
  const float* between = start(*large, 1 << 22, 1);
  const float* after = start(*small, 1000, 2);
  context().lanes().wait(Lane::compute);
  EXPECT_EQ(small->arena(), large->arena());
  EXPECT_EQ((std::vector{*before, *between, *after}), (std::vector<float>{4, 6, 5}));
}

TEST_F(Gpu, TimesEveryStep) {
  const auto program = context().compile(counting({1 << 22}, 2));
  const std::vector<double> times =
      program->time_steps(std::vector<const void*>{keep(1 << 22, Residence::device).get()},
                          std::vector<void*>{keep(1 << 22, Residence::device).get()}, 3);
  ASSERT_EQ(times.size(), program->schedule().steps.size());
  for (const double milliseconds : times) EXPECT_GT(milliseconds, 0);
}

TEST_F(Gpu, SaysWhichBatchWouldFitAndCarriesOn) {
  const auto small = context().compile(counting({1000}, 3));
  // A terabyte of arena, and then a tensor too large to index.
  for (const int64_t batch : {1000, 100000}) {
    const std::string message = failure_of([&] { context().compile(counting({batch, 1 << 20}, 250)); });
    EXPECT_NE(message.find(" bytes "), std::string::npos) << message;
    EXPECT_NE(message.find("would fit in place of " + std::to_string(batch)), std::string::npos) << message;
  }
  const std::string message =
      failure_of([&] { context().device().allocate(size_t{1} << 42, Residence::device); });
  EXPECT_NE(message.find("out of GPU memory: 4398046511104 bytes"), std::string::npos) << message;

  const float* result = start(*small, 1000, 1);
  context().lanes().wait(Lane::compute);
  EXPECT_EQ(*result, 4);
}

TEST_F(Gpu, ModelsShareTheDeviceAndOutliveEachOther) {
  std::vector<std::unique_ptr<plan::Context>> others(8);
  for (auto& other : others) {
    other = cuda::open_device(0)->make_context();
    EXPECT_EQ(&other->device(), &context().device());
    other->compile(counting({1 << 20}, 3));
  }
  const auto program = context().compile(counting({1000}, 3));
  std::vector<const float*> results;
  for (auto& other : others) {
    results.push_back(start(*program, 1000, static_cast<float>(results.size())));
    other.reset();
  }
  context().lanes().wait(Lane::compute);
  for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(*results[i], i + 3);
}

TEST_F(Gpu, LeavesTheCallersContextAlone) {
  const auto get_current = cuda::driver_function<int (*)(void**)>("cuCtxGetCurrent");
  std::thread([&] {
    {
      const auto other = cuda::open_device(0)->make_context();
      other->compile(counting({1000}, 3));
      other->lanes().make_event()->record(Lane::compute);
      const auto program = context().compile(counting({1000}, 3));
      start(*program, 1000, 1);
      context().lanes().wait(Lane::compute);
    }
    void* current = nullptr;
    get_current(&current);
    EXPECT_EQ(current, nullptr);
  }).join();
}

}  // namespace
}  // namespace darter::test
