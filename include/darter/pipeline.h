#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "darter/options.h"
#include "darter/result.h"
#include "darter/task_options.h"
#include "darter/tracking.h"

namespace darter {

enum class ChannelOrder : std::uint8_t { rgb, bgr };

/// A picture in host memory, three bytes a pixel. The pixels must last as long as the Run that reads them.
struct Image {
  const std::uint8_t* pixels = nullptr;
  int width = 0, height = 0;
  std::size_t row_bytes = 0;  ///< Zero if the rows have no gaps.
  ChannelOrder order = ChannelOrder::rgb;
  std::string name;  ///< The `source` of its result.
  /// If not zero, `pixels` points to a picture file of this many bytes, and the other sizes are not read.
  std::size_t encoded_bytes = 0;
};

/// An Image, or the name of an image, video, folder, URL or V4L2 device, or "-" for standard input.
using Source = std::variant<std::string, Image>;

/// `automatic` takes NVDEC on a GPU, and the CPU for what NVDEC refuses.
enum class Decoder : std::uint8_t { automatic, cpu, nvdec };

using Seconds = std::chrono::duration<double>;

struct SecondModel;

struct PipelineOptions {
  Options engine;
  TaskOptions task;
  Decoder decoder = Decoder::automatic;
  /// The most frames in a batch. Zero takes 32 on a GPU and 1 on a CPU.
  int batch = 0;
  /// A batch starts before it is full if waiting would make its oldest frame's result later than this.
  Seconds max_latency{0.010};
  /// The models that run on the region of each detection.
  std::vector<SecondModel> then;
};

struct SecondModel {
  std::string path;
  /// Its own, which may name further models. It runs on the first model's device and threads.
  PipelineOptions options;
  /// Its key in a detection's `then`. By default the file's stem.
  std::string name;
  /// The labels or ids of the only detections that it runs on. Empty for all.
  std::vector<std::string> only;
  /// If not zero, it runs only on tracks, and on each once in this time. That turns tracking on.
  Seconds every{0};
};

struct RunOptions {
  /// Takes at most this many frames from each second of a video. Zero takes all.
  double fps = 0;
  /// A network source or camera that is silent for this long counts as down.
  Seconds timeout{5};
  /// Where to write the pictures with their results drawn in: a folder, or a file if there is one source.
  std::string annotate;
  /// Where to write a timeline that Perfetto reads.
  std::string trace;

  /// The sample values that become black and white, for thermal and other data that uses part of its range.
  std::optional<std::array<double, 2>> range;
  /// Takes each picture's own lowest and highest values as the range.
  bool auto_range = false;
  /// The red, green and blue behind transparent pixels. Without it, transparency is ignored.
  std::optional<std::array<std::uint8_t, 3>> background;

  /// Refuses a server whose certificate is not trusted or is for another host.
  bool tls_verify = false;
  /// The certificates to trust, in PEM form, in place of the system's. It implies `tls_verify`.
  std::string ca_file;

  TrackingOptions tracking;

  /// The `name` of the results and the streams. Runs share batches, so give each named source its own.
  std::string name;
  /// In place of the model's TaskOptions, for this run.
  std::optional<float> min_score;
  std::optional<int> top_k;
  std::optional<std::vector<std::string>> classes;

  /// Where to write depth maps and the pictures that a model makes. Empty leaves them in Result::map alone.
  std::string output_dir;
  /// Fills in Result::image.
  bool keep_images = false;
  /// Keeps the newest frame for Run::snapshot().
  bool snapshots = false;

  /// Takes only the frames of a video from `start` up to `end`, which is no limit if zero.
  Seconds start{0}, end{0};
  /// Takes only a video's keyframes.
  bool keyframes = false;
  /// By source, the last frame that an earlier run has finished. Results start after it. A source
  /// with the largest number is not even opened.
  std::map<std::string, std::int64_t> resume;

  /// If not zero, a larger picture or video fails before its memory is taken. In Pipeline::predict() it
  /// bounds the sum over a file's pages, of which there may then be 100.
  std::int64_t max_pixels = 0;

  /// Called on one of Darter's threads whenever Run::next() has something new to give, or a notice has come,
  /// so that one thread can read many runs. It must be quick, must not throw, and must not call the Run.
  std::function<void()> on_ready;
};

/// What Pipeline::predict() was given is wrong, and the model is sound.
class DARTER_API InputError : public Error {
 public:
  using Error::Error;
};

/// Something to tell the user about one source.
struct Notice {
  std::string source;
  std::string message;
  bool failed = false;  ///< The source was given up. The others go on.
};

/// How a Run has gone so far.
struct Summary {
  /// The upper bounds of the latency buckets, in seconds.
  static constexpr std::array kLatencyBounds{0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0};

  /// A video or a live source.
  struct Stream {
    std::string source;
    bool live = false;
    bool up = false;
    bool nvdec = false;
    std::int64_t frames = 0, dropped = 0, reconnects = 0;
    /// Frames by the time from their arrival to their result. The last bucket has no bound.
    std::array<std::int64_t, kLatencyBounds.size() + 1> latency_counts{};
    Seconds latency_sum{};
    bool ended = false;
    std::string name;           ///< RunOptions::name.
    std::vector<Count> counts;  ///< Those of its latest result.
  };

  struct Stage {
    std::string name;
    /// Averaged over the threads that share the stage, so the slowest stage is the one with the most.
    Seconds busy{};
  };

  Seconds elapsed{};
  std::int64_t frames = 0, dropped = 0, batches = 0, failed_sources = 0;
  /// From 0 to 1. Absent while a source has no known end.
  std::optional<double> progress;
  std::vector<Stream> streams;
  std::vector<Stage> stages;
  /// Whether frames have waited longer than RunOptions::timeout, and far longer than usual, with no result.
  bool stalled = false;
};

/// Sources on their way through a Pipeline. It works only a few frames ahead of its reader. Any thread may
/// call any method. Destroying it cancels it.
class DARTER_API Run {
 public:
  Run(Run&&) noexcept;
  Run& operator=(Run&&) noexcept;
  ~Run();

  /// Waits for the next result; there is none once all sources have ended. Images come in the order given,
  /// each video's frames in their own, and different videos interleave. Throws if the model fails or an
  /// output cannot be written.
  std::optional<Result> next();
  /// Whether next() would return at once, after waiting up to `timeout` for that.
  bool wait(Seconds timeout);
  /// The warnings and failures since the last call.
  std::vector<Notice> take_notices();
  Summary summary() const;
  /// The newest frame with its result drawn in, in the form of Result::image. It needs RunOptions::snapshots,
  /// and there is none before the first result. For a frame from NVDEC it waits up to half a second.
  std::optional<Tensor> snapshot();
  /// Stops the sources and completes the output files. next() still gives the results that were ready.
  void cancel();

 private:
  friend class Pipeline;
  struct State;
  explicit Run(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// A model with its preprocessing and decoding, ready for pictures. Threads may share it, runs that overlap
/// share its batches, and a Run may outlive it. After fork(), the child's copies of both only throw.
class DARTER_API Pipeline {
 public:
  explicit Pipeline(const std::string& model_path, const PipelineOptions& options = {});
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  ~Pipeline();

  /// The device, preprocessing, task and labels that were chosen, and any warnings, a line each.
  std::vector<std::string> notes() const;
  /// By class id. Empty if none were found.
  std::vector<std::string> labels() const;
  TaskKind task() const;

  Run run(const std::vector<Source>& sources, const RunOptions& options = {});
  /// Decodes one picture on the calling thread, and waits for its results: one, unless it has several pages.
  /// Calls that overlap share batches. Throws an InputError if the picture or the options are at fault.
  std::vector<Result> predict(const Image& image, const RunOptions& options = {});

 private:
  friend class Run;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace darter
