// Pictures in, results out: what the stream pipeline asks of a model.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/picture.h"
#include "darter/result.h"
#include "darter/task_options.h"
#include "runtime/engine.h"
#include "vision/config/config.h"
#include "vision/region.h"
#include "vision/selection.h"

namespace darter::vision {

// One place in a batch. What it points to must last until its result has been read.
struct Subject {
  // In the device's memory: one, or for a video classifier the frames of a clip. The last one is repeated if
  // they are too few.
  std::span<const Picture> pictures;
  const Selection* selection = nullptr;  // Null for the task's own.
  const Region* region = nullptr;        // Null for the whole picture.
  const Picture* on_host = nullptr;      // The last picture, if it is also in host memory.
};

// The buffers of one batch in flight. Several let one batch's copies overlap another's computing.
class BatchRunner {
 public:
  virtual ~BatchRunner() = default;

  // Both queue their work on the compute lane. There are from one to Task::largest_batch() subjects.
  virtual void preprocess(std::span<const Subject> subjects) = 0;
  // The model, and the postprocessing that runs on the device.
  virtual void infer() = 0;
  // Queues the copy of the postprocessed outputs on the download lane. The caller orders the lanes.
  virtual void download() = 0;
  // Once the download is done, from any thread: fills in what was found in one subject, in the coordinates
  // of its whole picture. Fails when the scores are not finite.
  virtual void read(int index, Result& result) const = 0;
  // Whether the batch ran in a precision that can overflow, and that the user did not ask for.
  virtual bool ran_narrow() const = 0;
};

struct Traits {
  TaskKind kind = TaskKind::raw;
  bool gives_boxes = false;
  Labels labels;
  int64_t classes = 0;      // Zero if their number is not known.
  Selection selection;      // As the options have it.
  bool fixed_size = false;  // Every picture gives an input of one size.
  int clip_length = 1;
  std::vector<int> smaller_batches;  // That are planned besides the largest, in falling order.
  bool needs_host_pictures = false;  // See Subject::on_host.
  // The recipe, if it averages away whatever detail its input has no room for.
  std::optional<Recipe> smoothing_recipe;
};

// A model with its preprocessing, labels and postprocessing worked out, and its batch sizes planned.
class Task {
 public:
  virtual ~Task() = default;
  // What was chosen and where it was found, and any warnings, a line each.
  virtual std::vector<std::string> notes() const = 0;
  virtual const Traits& traits() const = 0;
  virtual int largest_batch() const = 0;
  virtual std::unique_ptr<BatchRunner> make_runner() = 0;
  // Whether later batches run in tf32 in place of a default f16. Changing it plans the model again.
  virtual void set_wide(bool wide) = 0;
};

// `model_path` leads to the config files beside the model. A fixed batch above one is kept.
// `wants_boxes` settles the task of a model that can be read with and without them.
std::unique_ptr<Task> make_task(runtime::Engine& engine, const std::string& model_path,
                                const TaskOptions& options, int largest_batch, bool wants_boxes = false);

// The model's inputs, in their declared types and in host memory, as its task would make them of one picture
// in host memory. A fixed batch repeats the picture.
std::vector<onnx::Binding> inputs_for(const onnx::Model& model, const std::string& model_path,
                                      const TaskOptions& options, const Picture& picture);
struct Setup;
std::vector<onnx::Binding> inputs_for(const Setup& setup, const Picture& picture);

}  // namespace darter::vision
