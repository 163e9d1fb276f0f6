#pragma once

#include <nlohmann/json.hpp>

#include "base/format.h"
#include "vision/config/config.h"

namespace darter::vision {

using Json = nlohmann::json;
using Triple = std::array<float, 3>;

// An object's members, for which null is as good as absent. Mistakes fail with the key's name.
class Object {
 public:
  explicit Object(const Json& json) : json_(json) {}

  bool has(const char* key) const { return json_.contains(key) && !json_[key].is_null(); }
  const Json& operator[](const char* key) const { return json_.at(key); }

  template <class T>
  T get(const char* key, T otherwise) const {
    try {
      return has(key) ? json_[key].get<T>() : otherwise;
    } catch (const Json::exception& error) {
      fail("{} cannot be read: {}", key, error.what());
    }
  }

  double number(const char* key, double otherwise, double least, double most) const {
    const double value = get(key, otherwise);
    if (value < least || value > most) fail("{} is {}, but must be from {} to {}", key, value, least, most);
    return value;
  }
  int side(const char* key, int otherwise = 0) const {
    return static_cast<int>(number(key, otherwise, 1, kMaxInputSide));
  }

  // One number serves every channel.
  Triple triple(const char* key, const Triple& otherwise) const {
    if (!has(key)) return otherwise;
    const auto values = json_[key].is_number() ? std::vector{get(key, 0.0F)} : get(key, std::vector<float>{});
    if (values.size() == 1) return {values[0], values[0], values[0]};
    if (values.size() != 3) fail("{} has {} numbers, but must have one or three", key, values.size());
    return {values[0], values[1], values[2]};
  }

  // From a number, from [..., height, width] or from {"height": ..., "width": ...}.
  Size size(const char* key, int otherwise) const {
    if (!has(key) || json_[key].is_number()) return {side(key, otherwise), side(key, otherwise)};
    if (json_[key].is_object()) return {Object(json_[key]).side("width"), Object(json_[key]).side("height")};
    const auto extents = get(key, std::vector<double>{});
    if (extents.size() < 2) fail("{} must have a height and a width", key);
    const Json named{{"height", extents[extents.size() - 2]}, {"width", extents.back()}};
    return {Object(named).side("width"), Object(named).side("height")};
  }

 private:
  const Json& json_;
};

}  // namespace darter::vision
