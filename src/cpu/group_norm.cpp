// Group and instance normalisation. Each image is cut into bands of pixels that fit in the cache. Their sizes
// do not depend on the number of threads, so the result does not either.
#include <cmath>

#include "cpu/operation.h"
#include "cpu/thread_pool.h"

namespace darter::cpu {
namespace {

class GroupNorm {
 public:
  GroupNorm(const Preparation& preparation, const ir::Node& node, const ir::GroupNorm& op)
      : op_(op),
        x_(preparation.rows(node.inputs[ir::Norm::kX])),
        y_(preparation.rows(node.outputs[0])),
        scale_(node.inputs[ir::Norm::kScale]),
        bias_(node.inputs[ir::Norm::kBias]),
        images_(preparation.shape(x_.id)[0]),
        channels_(preparation.shape(x_.id)[2]),
        bands_(Split::at_most(preparation.shape(x_.id)[1], std::max(kLeastPixels, kBandFloats / channels_))),
        means_(bands_.parts * channels_),
        squares_(means_.size()),
        factors_(channels_),
        offsets_(channels_) {}

  void run(const Frame& frame) {
    for (int64_t image = 0; image < images_; ++image) {
      const Source x = x_.source(frame).from(image * bands_.total);
      const Destination y = y_.destination(frame).from(image * bands_.total);
      frame.pool.run(bands_.parts, [&](int64_t band, int /*thread*/) {
        frame.kernels.column_moments(x.from(bands_[band].begin), bands_[band].size(), channels_,
                                     &means_[band * channels_], &squares_[band * channels_]);
      });
      merge_bands(frame.at(scale_), frame.at(bias_));
      frame.pool.run(bands_.parts, [&](int64_t band, int /*thread*/) {
        const Range pixels = bands_[band];
        frame.kernels.affine(x.from(pixels.begin), factors_.data(), offsets_.data(), op_.activation,
                             pixels.size(), channels_, y.from(pixels.begin));
      });
    }
  }

 private:
  static constexpr int64_t kBandFloats = 32768, kLeastPixels = 64;

  void merge_bands(const float* scale, const float* bias) {
    const int64_t width = channels_ / op_.groups;
    for (int64_t first = 0; first < channels_; first += width) {
      const auto mean_of = [&](auto term) {
        double sum = 0;
        for (int64_t band = 0; band < bands_.parts; ++band) {
          const auto pixels = static_cast<double>(bands_[band].size());
          for (int64_t i = 0; i < width; ++i) sum += term(band * channels_ + first + i, pixels);
        }
        return sum / static_cast<double>(bands_.total * width);
      };
      const double mean =
          op_.centred ? mean_of([&](int64_t at, double pixels) { return means_[at] * pixels; }) : 0;
      const double variance = mean_of([&](int64_t at, double pixels) {
        return squares_[at] + pixels * (means_[at] - mean) * (means_[at] - mean);
      });
      for (int64_t channel = first; channel < first + width; ++channel) {
        factors_[channel] = static_cast<float>(scale[channel] / std::sqrt(variance + op_.epsilon));
        offsets_[channel] = static_cast<float>(bias[channel] - mean * factors_[channel]);
      }
    }
  }

  ir::GroupNorm op_;
  RowsOperand x_, y_;
  ir::ValueId scale_, bias_;
  int64_t images_, channels_;
  Split bands_;
  std::vector<float> means_, squares_;  // [bands, channels]
  std::vector<float> factors_, offsets_;
};

}  // namespace

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::GroupNorm& op) {
  return {"group_norm", 1, 0,
          [norm = std::make_shared<GroupNorm>(preparation, node, op)](const Frame& frame, int64_t /*task*/) {
            norm->run(frame);
          }};
}

}  // namespace darter::cpu
