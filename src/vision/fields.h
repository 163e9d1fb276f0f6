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
struct Polygon {
  const std::vector<std::array<float, 2>>& corners;
};
// What second models found. Each is written as its findings alone, under its name.
struct Answers {
  const std::vector<Result>& results;
};
struct Findings {
  const Result& result;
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
  if (!found.polygon.empty()) field("polygon", Polygon{found.polygon});
  if (!found.keypoints.empty()) field("keypoints", found.keypoints);
  if (!found.mask.empty()) field("mask", SizedMask{{result.height, result.width}, found.mask});
  if (found.track != 0) field("track", found.track);
  if (!found.then.empty()) field("then", Answers{found.then});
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
void for_each_field(const Findings& findings, const Result& /*whole*/, Field&& field) {
  const Result& result = findings.result;
  switch (result.task) {
    case TaskKind::classify: return field("classes", result.classes);
    case TaskKind::embed: return field("embedding", result.embedding);
    case TaskKind::raw:
      field("outputs", result.outputs);
      if (result.fit) field("fit", *result.fit);
      return;
    case TaskKind::read: field("text", result.text); return field("score", Score{result.score});
    case TaskKind::depth:
    case TaskKind::image:
      if (!result.file.empty()) field("file", result.file);
      return;
    case TaskKind::detect:
    case TaskKind::segment:
    case TaskKind::pose:
    case TaskKind::obb:
    case TaskKind::text:
      return result.segments.empty() ? field("detections", result.detections)
                                     : field("segments", result.segments);
  }
}

template <class Field>
void for_each_field(const Result& result, const Result& /*itself*/, Field&& field) {
  field("source", result.source);
  if (!result.name.empty()) field("name", result.name);
  field("frame", result.frame);
  field("time", Time{result.time});
  if (result.wall_time) field("wall_time", Time{*result.wall_time});
  field("width", result.width);
  field("height", result.height);
  for_each_field(Findings{result}, result, field);
  if (result.counts.empty()) return;
  field("events", result.events);
  field("counts", result.counts);
}

}  // namespace darter::vision
