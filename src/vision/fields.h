// The fields of a result, listed once. The JSON line and Python's objects are both made from this list.
//
// for_each_field(x, field) calls field(name, value) for each field that x has, in the order of the line.
#pragma once

#include "darter/result.h"

namespace darter::vision {

// These say what a number means, and so how many of its digits matter.
struct Score {
  float value;
};
struct Time {
  double seconds;
};
struct Box {
  const std::array<float, 4>& corners;
};
struct SizedMask {
  std::array<int, 2> size;  // Height and width.
  const Mask& counts;
};

template <class Field>
void for_each_field(const Classification& found, const Result& /*result*/, Field&& field) {
  field("id", found.id);
  field("label", found.label);
  field("score", Score{found.score});
}

template <class Field>
void for_each_field(const Detection& found, const Result& result, Field&& field) {
  field("id", found.id);
  field("label", found.label);
  field("score", Score{found.score});
  field("box", Box{found.box});
  if (!found.keypoints.empty()) field("keypoints", found.keypoints);
  if (!found.mask.empty()) field("mask", SizedMask{{result.height, result.width}, found.mask});
  if (found.track != 0) field("track", found.track);
}

template <class Field>
void for_each_field(const Event& event, const Result& /*result*/, Field&& field) {
  static const std::array<std::string, 3> kTypes{"cross", "enter", "exit"};
  static const std::array<std::string, 2> kDirections{"left", "right"};
  field("type", kTypes[static_cast<size_t>(event.type)]);
  field("name", event.name);
  field("track", event.track);
  field("label", event.label);
  if (event.type == Event::Type::cross) field("direction", kDirections[static_cast<size_t>(event.direction)]);
  if (event.type == Event::Type::exit) field("seconds", Time{event.seconds});
}

// Its name is its key.
template <class Field>
void for_each_field(const Count& count, const Result& /*result*/, Field&& field) {
  if (count.is_zone) return field("inside", count.inside);
  field("left", count.left);
  field("right", count.right);
}

template <class Field>
void for_each_field(const Segment& found, const Result& result, Field&& field) {
  field("id", found.id);
  field("label", found.label);
  field("mask", SizedMask{{result.height, result.width}, found.mask});
}

template <class Field>
void for_each_field(const Result& result, const Result& /*itself*/, Field&& field) {
  field("source", result.source);
  field("frame", result.frame);
  field("time", Time{result.time});
  field("width", result.width);
  field("height", result.height);
  if (result.task == TaskKind::classify) {
    field("classes", result.classes);
  } else if (result.task == TaskKind::embed) {
    field("embedding", result.embedding);
  } else if (result.task == TaskKind::raw) {
    field("outputs", result.outputs);
  } else if (!result.segments.empty()) {
    field("segments", result.segments);
  } else {
    field("detections", result.detections);
  }
  if (result.counts.empty()) return;
  field("events", result.events);
  field("counts", result.counts);
}

}  // namespace darter::vision
