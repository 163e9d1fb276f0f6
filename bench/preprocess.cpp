// Frames a second of the preprocessing kernel alone, on 1080p NV12 frames that are already on the device.
//
// Usage: bench_preprocess [DEVICE]    a CPU runs on one thread
#include <algorithm>
#include <cstdio>
#include <random>

#include "base/format.h"
#include "runtime/device.h"
#include "vision/preprocess/preprocessor.h"

namespace darter::vision {
namespace {

constexpr int kWidth = 1920, kHeight = 1080, kPitch = 2048;
constexpr size_t kFrameBytes = size_t{kPitch} * kHeight * 3 / 2;
constexpr int kFrames = 32;  // More than a GPU's cache holds.
constexpr int kRounds = 15;

void measure(plan::Context& context, const Recipe& recipe, const std::vector<Picture>& pictures,
             size_t batch) {
  const DType dtype = context.device().capabilities().narrow_activations ? DType::f16 : DType::f32;
  const plan::Buffer output = context.device().allocate(
      batch * recipe.size.width * recipe.size.height * 3 * size_of(dtype), plan::Residence::device);
  const std::vector<Geometry> geometries(batch, place(recipe, {kWidth, kHeight}));
  Preprocessor preprocessor(context, recipe);
  const auto start = context.lanes().make_event(), end = context.lanes().make_event();
  std::vector<double> milliseconds;
  for (int round = 0; round < kRounds; ++round) {
    start->record(plan::Lane::compute);
    for (size_t first = 0; first < kFrames; first += batch) {
      preprocessor.run({&pictures[first], batch}, geometries, dtype, output.get());
    }
    end->record(plan::Lane::compute);
    end->wait();
    milliseconds.push_back(end->milliseconds_since(*start) / kFrames);
  }
  std::sort(milliseconds.begin(), milliseconds.end());
  std::puts(
      text("batch {:2}: {:7.0f} frames/s  {}", batch, 1000 / milliseconds[kRounds / 2], describe(recipe))
          .c_str());
}

void run(const char* device) {
  const auto context = runtime::open_device({.device = device, .threads = 1})->make_context();
  std::vector<uint8_t> noise(kFrameBytes);
  std::generate(noise.begin(), noise.end(), std::minstd_rand());
  const plan::Buffer frames = context->device().allocate(kFrames * kFrameBytes, plan::Residence::device);
  std::vector<Picture> pictures;
  for (int i = 0; i < kFrames; ++i) {
    auto* luma = reinterpret_cast<uint8_t*>(frames.get()) + i * kFrameBytes;
    context->lanes().copy(luma, noise.data(), kFrameBytes, plan::Lane::compute);
    pictures.push_back({.format = Picture::Format::yuv_semiplanar,
                        .width = kWidth,
                        .height = kHeight,
                        .planes = {luma, luma + size_t{kPitch} * kHeight},
                        .pitches = {kPitch, kPitch},
                        .chroma_shift_x = 1,
                        .chroma_shift_y = 1});
  }
  std::puts(context->device().name().c_str());
  const Recipe recipes[] = {
      {.size = {224, 224}, .frame = {256, 256}, .scaling = Recipe::Scaling::cover, .filter = Filter::bicubic},
      {.size = {640, 640},
       .frame = {640, 640},
       .scaling = Recipe::Scaling::fit,
       .filter = Filter::plain_bilinear},
  };
  for (const Recipe& recipe : recipes) {
    for (const int batch : {1, kFrames}) measure(*context, recipe, pictures, batch);
  }
}

}  // namespace
}  // namespace darter::vision

int main(int argc, char** argv) try {
  darter::vision::run(argc > 1 ? argv[1] : "auto");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
