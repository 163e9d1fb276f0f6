// From a model's outputs to results. Postprocessing has two halves: primitives appended to the model's graph,
// which run on its device, and a little work on the host to put their few outputs into the picture's terms.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "darter/result.h"
#include "ref/builder.h"
#include "vision/config/config.h"
#include "vision/selection.h"

namespace darter::vision {

class NotFinite : public Error {
 public:
  using Error::Error;
};

class Postprocessor {
 public:
  virtual ~Postprocessor() = default;
  virtual TaskKind kind() const = 0;
  virtual bool gives_boxes() const { return false; }
  // What the options chose, or else the model's ecosystem.
  const Selection& selection() const { return selection_; }
  // Whether append() heeds its selection.
  virtual bool selects_on_device() const { return false; }
  // As in "detect (yolov8 layout, 80 classes, score over 0.25, IoU 0.7)".
  virtual std::string describe() const = 0;
  // The number that the labels should have, or zero where it is not known or there are no classes.
  virtual int64_t classes() const { return 0; }
  // Replaces the graph's outputs by the postprocessed ones, which keep the batch as their first axis.
  virtual void append(ref::Builder& builder, Size input, const Selection& selection) const = 0;
  // `outputs` is one picture's part of those. The selection is append()'s or a narrower one. Any thread may
  // call this.
  virtual void read(std::span<const Array> outputs, const Geometry& geometry, const Selection& selection,
                    Result& result) const = 0;

 protected:
  Selection selection_;
};

// What a postprocessor is chosen from. The graph is the model's own, lowered for an input of this size.
struct Evidence {
  const ir::Graph& graph;
  Size input;
  const Config& config;
  const TaskOptions& options;
};

// Each fails with what it expected when the outputs do not suit it.
std::unique_ptr<Postprocessor> make_classifier(const Evidence& evidence);
std::unique_ptr<Postprocessor> make_embedder(const Evidence& evidence);
std::unique_ptr<Postprocessor> make_raw_reader(const Evidence& evidence);
std::unique_ptr<Postprocessor> make_segmenter(const Evidence& evidence);
std::unique_ptr<Postprocessor> make_text_finder(const Evidence& evidence);
std::unique_ptr<Postprocessor> make_text_reader(const Evidence& evidence);
std::unique_ptr<Postprocessor> make_depth_reader(const Evidence& evidence);
std::unique_ptr<Postprocessor> make_image_reader(const Evidence& evidence, const Recipe& recipe);

// Whether the outputs are of that kind, going by their names and shapes alone.
bool looks_like_classes(const ir::Graph& graph);
bool looks_like_embedding(const ir::Graph& graph);
bool looks_like_class_map(const ir::Graph& graph, Size input);
bool looks_like_text_map(const ir::Graph& graph, Size input);
bool looks_like_characters(const ir::Graph& graph, Size input);
bool looks_like_depth(const ir::Graph& graph);

// An output seen as [batch, height, width, channels].
struct Planes {
  Size size;
  int64_t channels = 0;
  bool channels_first = false;
};
// Of the first output. Its spatial axes are those that have the input's proportions, or else the last two.
std::optional<Planes> planes_of(const ir::Graph& graph, Size input);
// The first output in that form.
ir::ValueId first_output_as_planes(ref::Builder& builder, bool channels_first);

// The sorted ids of the classes with these labels or ids. `classes` is zero if their number is not known.
std::vector<int> class_ids(const std::vector<std::string>& names, const Labels& labels, int64_t classes);

// The output's index, or -1.
int output_named(const ir::Graph& graph, std::string_view name);
// As in "logits [1, 100, 92], pred_boxes [1, 100, 4]".
std::string describe_outputs(const ir::Graph& graph);
// The nodes that compute a value's elements, seen through views and casts.
std::vector<const ir::Node*> producers_of(const ir::Graph& graph, ir::ValueId value);
// Whether the value comes from a softmax or a sigmoid.
bool is_probability(const ir::Graph& graph, ir::ValueId value);

void set_outputs(ref::Builder& builder, const std::vector<ir::ValueId>& values);
// Throws NotFinite, pointing to `darter check`, on a NaN or an infinity.
void require_finite(std::span<const float> values);

}  // namespace darter::vision
