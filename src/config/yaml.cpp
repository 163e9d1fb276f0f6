#include <yaml.h>

#include <algorithm>
#include <map>

#include "base/format.h"
#include "config/node.h"

namespace darter::config {
namespace {

struct Size {
  size_t nodes = 1;
  int depth = 1;
};

Size size_of_tree(const Node& node) {
  Size size;
  for (const Node& item : node.items) {
    const Size part = size_of_tree(item);
    size = {size.nodes + part.nodes, std::max(size.depth, part.depth + 1)};
  }
  return size;
}

// It reads events, since libyaml's own tree has no limits, and its aliases may form a cycle.
class YamlReader {
 public:
  explicit YamlReader(std::string_view source) : source_(source) {
    if (!yaml_parser_initialize(&parser_)) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const yaml_char_t*>(source.data()),
                                 source.size());
  }
  YamlReader(const YamlReader&) = delete;
  YamlReader& operator=(const YamlReader&) = delete;
  ~YamlReader() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  Node document() {
    advance();
    if (advance() == YAML_STREAM_END_EVENT) return {};
    advance();
    Node root = value(0);
    advance();
    // A file may end in a bare "---".
    while (advance() != YAML_STREAM_END_EVENT) {
      advance();
      if (const Node more = value(0); more.kind != Node::Kind::null)
        fail("line {}: a second document starts here; keep to one", more.line);
      advance();
    }
    return root;
  }

 private:
  yaml_event_type_t advance() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_)) return event_.type;
    if (parser_.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
    if (parser_.error == YAML_READER_ERROR) {
      const std::string_view before = source_.substr(0, parser_.problem_offset);
      fail("line {}: {}; save the file as UTF-8", 1 + std::count(before.begin(), before.end(), '\n'),
           parser_.problem);
    }
    const size_t at = parser_.problem_mark.index;
    const std::string_view near = source_.substr(std::min(source_.size(), at - std::min<size_t>(at, 1)), 6);
    const char* hint = near.find('\t') != std::string::npos   ? "; indent with spaces, not tabs"
                       : near.find("${") != std::string::npos ? "; inside { } or [ ], put ${...} in quotes"
                                                              : "";
    fail("line {}: {}{}", parser_.problem_mark.line + 1, parser_.problem, hint);
  }

  int line() const { return static_cast<int>(event_.start_mark.line) + 1; }
  static std::string string_of(const yaml_char_t* name) {
    return name ? reinterpret_cast<const char*>(name) : "";
  }

  void count(Size size, int depth) {
    nodes_ += size.nodes;
    if (nodes_ > kMostNodes) fail("line {}: the file is beyond the limit of {} values", line(), kMostNodes);
    if (depth + size.depth > kDeepestNesting)
      fail("line {}: it is nested beyond the limit of {} levels", line(), kDeepestNesting);
  }

  // Of the current event, and of those that belong to it.
  Node value(int depth) {
    count({}, depth);
    const int start = line();
    std::string anchor;
    Node node;
    if (event_.type == YAML_ALIAS_EVENT) {
      const auto found = anchors_.find(string_of(event_.data.alias.anchor));
      if (found == anchors_.end()) fail("line {}: this alias has no anchor before it", start);
      count(size_of_tree(found->second), depth);
      node = found->second;
    } else if (event_.type == YAML_SCALAR_EVENT) {
      anchor = string_of(event_.data.scalar.anchor);
      node = scalar();
    } else if (event_.type == YAML_SEQUENCE_START_EVENT) {
      anchor = string_of(event_.data.sequence_start.anchor);
      node = Node::list();
      while (advance() != YAML_SEQUENCE_END_EVENT) node.items.push_back(value(depth + 1));
    } else {
      anchor = string_of(event_.data.mapping_start.anchor);
      node = mapping(depth);
    }
    node.line = start;
    if (!anchor.empty()) anchors_[anchor] = node;
    return node;
  }

  Node scalar() const {
    const auto& found = event_.data.scalar;
    Node node(std::string(reinterpret_cast<const char*>(found.value), found.length));
    if (!found.plain_implicit) return node;
    const std::string& word = node.scalar;
    if (word.empty() || word == "~" || word == "null" || word == "Null" || word == "NULL") {
      node.kind = Node::Kind::null;
    } else if (is_json_literal(word)) {
      node.kind = Node::Kind::literal;
    }
    return node;
  }

  Node mapping(int depth) {
    Node map = Node::map();
    std::vector<Node> merged;
    while (advance() != YAML_MAPPING_END_EVENT) {
      const Node name = value(depth + 1);
      if (name.kind == Node::Kind::list || name.kind == Node::Kind::map)
        fail("line {}: a key must be plain text; put it in quotes", name.line);
      advance();
      Node member = value(depth + 1);
      member.key = name.scalar;
      member.line = name.line;
      if (member.key != "<<") {
        map.items.push_back(std::move(member));
      } else if (member.kind == Node::Kind::list) {
        merged.insert(merged.end(), member.items.begin(), member.items.end());
      } else {
        merged.push_back(std::move(member));
      }
    }
    if (const Node* twice = find_repeated_key(map))
      fail("line {}: the key '{}' is given twice", twice->line, twice->key);
    for (const Node& other : merged) {
      if (other.kind != Node::Kind::map)
        fail("line {}: << can merge only keys with their values", other.line);
      for (const Node& member : other.items) {
        if (!map.find(member.key)) map.items.push_back(member);
      }
    }
    return map;
  }

  const std::string_view source_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Node> anchors_;
  size_t nodes_ = 0;
};

}  // namespace

Node parse_yaml(std::string_view source) { return YamlReader(source.empty() ? "\n" : source).document(); }

}  // namespace darter::config
