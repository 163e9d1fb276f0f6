// Both preprocessing kernels against a naive version that converts and turns the whole picture first.
// The filters themselves are checked against Pillow and OpenCV by the end-to-end tests.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "base/array.h"
#include "runtime/device.h"
#include "vision/preprocess/kernels.h"
#include "vision/preprocess/preprocessor.h"

namespace darter::vision {
namespace {

using Format = Picture::Format;
using Matrix = Picture::Matrix;

// A picture with random samples whose colours stay inside the RGB cube. Its planes lie in one block.
struct Sample {
  Picture picture;
  std::vector<uint8_t> bytes;
  size_t offsets[3] = {};

  Sample(const Picture& form, int orientation, int row_alignment) : picture(form) {
    picture.flip_x = (orientation & 1) != 0;
    picture.flip_y = (orientation & 2) != 0;
    picture.transpose = (orientation & 4) != 0;
    picture.display_width = picture.transpose ? picture.height : picture.width;
    picture.display_height = picture.transpose ? picture.width : picture.height;
    const int size = picture.bits > 8 ? 2 : 1;
    uint32_t state = picture.width + orientation;
    for (int plane = 0; plane < 3 && channels(plane) > 0; ++plane) {
      const int samples =
          channels(plane) * ceil_div(picture.width, plane > 0 ? 1 << picture.chroma_shift_x : 1);
      const int rows = ceil_div(picture.height, plane > 0 ? 1 << picture.chroma_shift_y : 1);
      picture.pitches[plane] = round_up(samples * size, row_alignment);
      offsets[plane] = bytes.size();
      bytes.resize(bytes.size() + static_cast<size_t>(rows) * picture.pitches[plane]);
      for (int i = 0; i < rows * samples; ++i) {
        state = state * 1664525 + 1013904223;
        const double level = 128 + (plane > 0 ? 30 : 100) * (state / 0x1p32 - 0.5);
        const int value = static_cast<int>(std::ldexp(level, picture.bits - 8)) << picture.bit_shift;
        std::memcpy(&bytes[offsets[plane] + i / samples * picture.pitches[plane] + i % samples * size],
                    &value, size);
      }
    }
  }

  Picture at(const void* block) const {
    Picture placed = picture;
    for (int plane = 0; plane < 3; ++plane)
      placed.planes[plane] = static_cast<const uint8_t*>(block) + offsets[plane];
    return placed;
  }

  int channels(int plane) const {
    if (plane == 0) return picture.format == Format::rgb ? 3 : 1;
    if (picture.format == Format::yuv_semiplanar) return plane == 1 ? 2 : 0;
    return picture.format == Format::yuv_planar ? 1 : 0;
  }

  double code(int plane, int x, int y, int channel) const {
    const int size = picture.bits > 8 ? 2 : 1;
    int value = 0;
    std::memcpy(&value,
                &bytes[offsets[plane] + y * picture.pitches[plane] + (x * channels(plane) + channel) * size],
                size);
    return value >> picture.bit_shift;
  }

  // By the equations of ITU-T H.273, from 0 to 1.
  std::array<double, 3> displayed(int x, int y) const {
    if (picture.transpose) std::swap(x, y);
    if (picture.flip_x) x = picture.width - 1 - x;
    if (picture.flip_y) y = picture.height - 1 - y;
    const double unit = 1 << (picture.bits - 8), top = (1 << picture.bits) - 1;
    const auto luma = [&](int channel) {
      return picture.full_range ? code(0, x, y, channel) / top : (code(0, x, y, channel) / unit - 16) / 219;
    };
    if (picture.format == Format::rgb) return {luma(0), luma(1), luma(2)};
    if (picture.format == Format::grey) return {luma(0), luma(0), luma(0)};
    const auto chroma = [&](int index) {
      const bool planar = picture.format == Format::yuv_planar;
      const double value = code(planar ? 1 + index : 1, x >> picture.chroma_shift_x,
                                y >> picture.chroma_shift_y, planar ? 0 : index);
      return (value - 128 * unit) / (picture.full_range ? top : 224 * unit);
    };
    const double kr = std::array{0.299, 0.2126, 0.2627}[static_cast<int>(picture.matrix)];
    const double kb = std::array{0.114, 0.0722, 0.0593}[static_cast<int>(picture.matrix)];
    const double red = luma(0) + 2 * (1 - kr) * chroma(1), blue = luma(0) + 2 * (1 - kb) * chroma(0);
    return {red, (luma(0) - kr * red - kb * blue) / (1 - kr - kb), blue};
  }
};

const Picture kForms[] = {
    {.format = Format::grey, .width = 37, .height = 23},
    {.format = Format::grey, .width = 1, .height = 1, .bits = 16},
    {.format = Format::rgb, .width = 45, .height = 61},
    {.format = Format::yuv_planar,
     .width = 131,
     .height = 35,
     .chroma_shift_x = 1,
     .chroma_shift_y = 1,
     .full_range = false},
    {.format = Format::yuv_planar,
     .width = 70,
     .height = 40,
     .bits = 10,
     .chroma_shift_x = 1,
     .matrix = Matrix::bt2020},
    {.format = Format::yuv_planar, .width = 9, .height = 7, .chroma_shift_x = 2, .matrix = Matrix::bt709},
    {.format = Format::yuv_semiplanar,
     .width = 97,
     .height = 54,
     .chroma_shift_x = 1,
     .chroma_shift_y = 1,
     .matrix = Matrix::bt709,
     .full_range = false},
    {.format = Format::yuv_semiplanar,
     .width = 66,
     .height = 33,
     .bits = 10,
     .bit_shift = 6,
     .chroma_shift_x = 1,
     .chroma_shift_y = 1,
     .matrix = Matrix::bt2020,
     .full_range = false},
};

const Recipe kRecipes[] = {
    {.size = {18, 17},
     .frame = {21, 21},
     .scaling = Recipe::Scaling::cover,
     .mean = {0.4F, 0.5F, 0.6F},
     .deviation = {0.5F, 1, 2}},
    {.size = {35, 20},
     .frame = {35, 20},
     .scaling = Recipe::Scaling::fit,
     .filter = Filter::plain_bilinear,
     .fill = {0.1F, 0.2F, 0.3F},
     .bgr = true},
    {.size = {15, 23}, .frame = {15, 23}, .channels = 1},
};

std::vector<double> triangle_weights(const Recipe& recipe, int source, int scaled, int output) {
  const double scale = static_cast<double>(source) / scaled;
  const double width = recipe.filter == Filter::bilinear ? std::max(scale, 1.0) : 1;
  std::vector<double> weights(source);
  double sum = 0;
  for (int i = 0; i < source; ++i)
    sum += weights[i] = std::max(1 - std::abs(i + 0.5 - (output + 0.5) * scale) / width, 0.0);
  for (double& weight : weights) weight /= sum;
  return weights;
}

std::array<double, 3> naive_pixel(const Sample& sample, const Recipe& recipe, const Geometry& geometry, int x,
                                  int y) {
  if (x < 0 || y < 0 || x >= geometry.scaled.width || y >= geometry.scaled.height) {
    return {recipe.fill[0], recipe.fill[1], recipe.fill[2]};
  }
  const auto across = triangle_weights(recipe, geometry.picture.width, geometry.scaled.width, x);
  const auto down = triangle_weights(recipe, geometry.picture.height, geometry.scaled.height, y);
  std::array<double, 3> sum{};
  for (int row = 0; row < down.size(); ++row) {
    for (int column = 0; down[row] > 0 && column < across.size(); ++column) {
      if (across[column] == 0) continue;
      const std::array<double, 3> rgb = sample.displayed(column, row);
      for (int i = 0; i < 3; ++i) sum[i] += down[row] * across[column] * rgb[i];
    }
  }
  return sum;
}

std::vector<float> naive(const Sample& sample, const Recipe& recipe, const Geometry& geometry) {
  std::vector<float> values;
  for (int i = 0; i < recipe.size.height * recipe.size.width; ++i) {
    std::array<double, 3> rgb = naive_pixel(sample, recipe, geometry, i % recipe.size.width - geometry.left,
                                            i / recipe.size.width - geometry.top);
    if (recipe.channels == 1) rgb[0] = 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2];
    for (int channel = 0; channel < recipe.channels; ++channel) {
      const int colour = recipe.bgr ? 2 - channel : channel;
      values.push_back(static_cast<float>((rgb[colour] - recipe.mean[colour]) / recipe.deviation[colour]));
    }
  }
  return values;
}

Geometry geometry_of(const Sample& sample, const Recipe& recipe) {
  return place(recipe, {sample.picture.display_width, sample.picture.display_height});
}

float largest_difference(const float* found, const std::vector<float>& expected) {
  float largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(found[i])) return INFINITY;
    largest = std::max(largest, std::abs(found[i] - expected[i]));
  }
  return largest;
}

TEST(Preprocess, EveryInstructionSetMatchesTheNaiveVersion) {
  for (int i = 0; i < std::size(kForms) * 8; ++i) {
    const Sample sample(kForms[i / 8], i % 8, 2);
    for (const Recipe& recipe : kRecipes) {
      const Geometry geometry = geometry_of(sample, recipe);
      const std::vector<float> expected = naive(sample, recipe, geometry);
      Tables tables;
      const Resampling resampling =
          tables.resampling_for(sample.at(sample.bytes.data()), geometry, recipe.filter);
      for (int lanes = 4; lanes <= widest_lanes(); lanes *= 2) {
        std::vector<float> found(expected.size() + 1, NAN);
        for (int band = 0; band * kBandRows < resampling.rows; ++band) {
          resample_band(resampling, normalisation_for(recipe), tables.values().data(), band, DType::f32,
                        found.data(), lanes);
        }
        EXPECT_LT(largest_difference(found.data(), expected), 1e-5)
            << "form " << i / 8 << ", orientation " << i % 8 << ", " << lanes << " lanes, "
            << describe(recipe);
        EXPECT_TRUE(std::isnan(found.back()));
      }
    }
  }
}

TEST(Preprocess, ARegionShowsThatPartOfTheDisplayedPicture) {
  constexpr int kLeft = 2, kTop = 1, kWidth = 5, kHeight = 4;
  const Recipe recipe{.size = {kWidth, kHeight}, .frame = {kWidth, kHeight}};
  for (int i = 0; i < std::size(kForms) * 8; ++i) {
    const Sample sample(kForms[i / 8], i % 8, 2);
    if (sample.picture.width == 1) continue;
    std::vector<float> expected, found(size_t{3} * kWidth * kHeight);
    for (int pixel = 0; pixel < kWidth * kHeight; ++pixel) {
      for (const double value : sample.displayed(kLeft + pixel % kWidth, kTop + pixel / kWidth))
        expected.push_back(static_cast<float>(value));
    }
    const Picture whole = sample.at(sample.bytes.data());
    preprocess_on_host(region_of(whole, kLeft, kTop, kLeft + kWidth, kTop + kHeight), recipe, DType::f32,
                       found.data());
    EXPECT_LT(largest_difference(found.data(), expected), 1e-5)
        << "form " << i / 8 << ", orientation " << i % 8;
  }
}

// One batch of more pictures than a launch takes, with lines longer than its shared memory.
void check_batch(plan::Context& context, const Recipe& recipe, DType dtype, float tolerance) {
  std::vector<Picture> forms(std::begin(kForms), std::end(kForms));
  forms.push_back({.format = Format::rgb, .width = 3301, .height = 30});
  forms.push_back({.format = Format::yuv_semiplanar,
                   .width = 7000,
                   .height = 20,
                   .chroma_shift_x = 1,
                   .chroma_shift_y = 1});
  for (const Picture::Transfer transfer : {Picture::Transfer::pq, Picture::Transfer::hlg})
    forms.emplace_back(kForms[7]).transfer = transfer;
  std::vector<Sample> samples;
  std::vector<plan::Buffer> blocks;
  std::vector<Picture> pictures;
  std::vector<Geometry> geometries;
  const auto part = [](size_t i, const Picture& whole) {
    return i % 5 == 4 ? region_of(whole, 3, 2, 30, 19) : whole;
  };
  for (int i = 0; i < forms.size() * 8; ++i) {
    const Sample& sample = samples.emplace_back(forms[i / 8], i % 8, i % 3 == 0 ? 2 : 64);
    blocks.push_back(context.device().allocate(sample.bytes.size(), plan::Residence::device));
    context.lanes().copy(blocks.back().get(), sample.bytes.data(), sample.bytes.size(), plan::Lane::compute);
    pictures.push_back(part(i, sample.at(blocks.back().get())));
    geometries.push_back(place(recipe, {pictures[i].display_width, pictures[i].display_height}));
  }
  const int64_t count = int64_t{recipe.size.width} * recipe.size.height * recipe.channels;
  const Array output = Array::full(dtype, {static_cast<int64_t>(samples.size()), count}, NAN).clone();
  const plan::Buffer buffer = context.device().allocate(output.bytes(), plan::Residence::device);
  context.lanes().copy(buffer.get(), output.data(), output.bytes(), plan::Lane::compute);
  // The second batch adds tables to those of the first.
  Preprocessor preprocessor(context, recipe);
  preprocessor.run({pictures.data(), 3}, {geometries.data(), 3}, dtype, buffer.get());
  context.lanes().wait(plan::Lane::compute);
  preprocessor.run(pictures, geometries, dtype, buffer.get());
  context.lanes().copy(output.data(), buffer.get(), output.bytes(), plan::Lane::compute);
  context.lanes().wait(plan::Lane::compute);

  const std::vector<float> found = output.floats();
  std::vector<float> expected(count);
  for (size_t i = 0; i < samples.size(); ++i) {
    // The devices' powers and logarithms differ in their last bits, and PQ raises that to the 79th power.
    constexpr float kToneError = 1e-3F;
    const bool mapped = pictures[i].transfer != Picture::Transfer::standard;
    preprocess_on_host(part(i, samples[i].at(samples[i].bytes.data())), recipe, DType::f32, expected.data());
    EXPECT_LT(largest_difference(&found[i * count], expected), tolerance + (mapped ? kToneError : 0))
        << "form " << i / 8 << ", orientation " << i % 8 << ", " << describe(recipe);
  }
}

TEST(Preprocess, ABatchOnTheCpuMatchesSinglePictures) {
  const auto context = runtime::open_device({.device = "cpu", .threads = 2})->make_context();
  for (const Recipe& recipe : kRecipes) check_batch(*context, recipe, DType::f32, 1e-6F);
}

TEST(Preprocess, TheGpuMatchesTheCpu) {
  const auto context =
      runtime::open_device({.device = std::getenv("DARTER_TEST_GPU") != nullptr ? "cuda" : "auto"})
          ->make_context();
  if (context->device().capabilities().host_memory) GTEST_SKIP() << "there is no GPU";
  for (const Recipe& recipe : kRecipes) check_batch(*context, recipe, DType::f32, 1e-5F);
  const Recipe wide{.size = {600, 30}, .frame = {500, 40}, .filter = Filter::bicubic};
  check_batch(*context, wide, DType::f32, 1e-5F);
  check_batch(*context, wide, DType::f16, 5e-4F);
  check_batch(*context, wide, DType::bf16, 4e-3F);
}

}  // namespace
}  // namespace darter::vision
