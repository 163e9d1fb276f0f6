// Results drawn over their pictures.
#pragma once

#include <deque>
#include <map>

#include "base/picture.h"
#include "darter/tracking.h"
#include "vision/region.h"

namespace darter::vision {

// A picture in host memory as it is displayed: RGB, u8 [height, width, 3]. Any thread may call this.
Tensor to_canvas(const Picture& picture);

// Whether Overlay shows anything of such a task.
inline bool can_be_drawn(TaskKind task) { return task != TaskKind::embed && task != TaskKind::raw; }

// Draws the results of one source, with what it remembers of the frames before.
class Overlay {
 public:
  explicit Overlay(TrackingOptions outlines) : outlines_(std::move(outlines)) {}

  // Call with each result in turn, whether or not it is drawn.
  void remember(const Result& result);
  // The canvas has the result's width and height.
  void draw(const Result& result, const Tensor& canvas) const;
  // On the planes of a picture that Brush takes.
  void draw(const Result& result, const Picture& canvas) const;

 private:
  struct History {
    std::deque<std::pair<double, Spot>> trail;
    // By second model, since one may run only now and then.
    std::map<std::string, std::string> answers;
  };

  std::string answers_for(const Detection& found) const;

  TrackingOptions outlines_;
  std::map<int64_t, History> tracks_;
};

}  // namespace darter::vision
