// One tree for YAML and JSON, so that the pipeline file and the API share a reader.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace darter::config {

constexpr int kDeepestNesting = 32;
constexpr size_t kMostNodes = 200'000;

// The elements of nested lists, in order. A Node for each would take sixty times the size of their text.
struct Numbers {
  std::vector<double> values;
  std::vector<std::pair<size_t, int64_t>> beyond_doubles;  // Integers past 2^53, each with its place.
};

// A scalar keeps its spelling, so that a name such as 007 or no stays that name.
struct Node {
  // A literal is a number, true or false, as JSON spells them.
  enum class Kind : uint8_t { null, text, literal, list, map, numbers };

  Node() = default;
  Node(std::string value) : kind(Kind::text), scalar(std::move(value)) {}
  Node(const char* value) : Node(std::string(value)) {}
  Node(bool value) : kind(Kind::literal), scalar(value ? "true" : "false") {}
  Node(double value);
  template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
  Node(Integer value) : kind(Kind::literal), scalar(std::to_string(value)) {}

  static Node list(std::vector<Node> items = {});
  template <class Values>
  static Node list_of(const Values& values) {
    return list({values.begin(), values.end()});
  }
  static Node map(std::initializer_list<std::pair<const char*, Node>> members = {});

  bool is_scalar() const { return kind == Kind::text || kind == Kind::literal; }
  // Null unless this is a map with that key.
  const Node* find(std::string_view name) const;
  Node* find(std::string_view name);
  // Adds or replaces a member.
  Node& set(const std::string& name, Node value);

  Kind kind = Kind::null;
  int line = 0;     // From 1. Zero if it does not come from a file.
  std::string key;  // Its key in the map that holds it.
  std::string scalar;
  std::vector<Node> items;
  std::shared_ptr<Numbers> numbers;
};

// Both fail on a key that is given twice, and past the limits above. YAML's messages start with "line N: ".
Node parse_yaml(std::string_view source);
// A list under `packed_key` becomes Kind::numbers.
Node parse_json(std::string_view source, std::string_view packed_key = {});

// Bytes that are not UTF-8 are replaced.
std::string to_json(const Node& node);
bool is_utf8(const std::string& bytes);
bool is_json_literal(const std::string& word);

// A member of `map` whose key came before, or null.
const Node* find_repeated_key(const Node& map);

}  // namespace darter::config
