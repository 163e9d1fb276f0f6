#include "config/node.h"

#include <cmath>
#include <set>

#include "base/format.h"

namespace darter::config {

Node::Node(double value) {
  if (!std::isfinite(value)) return;
  kind = Kind::literal;
  scalar = text("{}", value);
}

Node Node::list(std::vector<Node> items) {
  Node node;
  node.kind = Kind::list;
  node.items = std::move(items);
  return node;
}

Node Node::map(std::initializer_list<std::pair<const char*, Node>> members) {
  Node node;
  node.kind = Kind::map;
  for (const auto& [name, value] : members) node.items.emplace_back(value).key = name;
  return node;
}

const Node* Node::find(std::string_view name) const {
  if (kind != Kind::map) return nullptr;
  for (const Node& member : items) {
    if (member.key == name) return &member;
  }
  return nullptr;
}

Node* Node::find(std::string_view name) { return const_cast<Node*>(std::as_const(*this).find(name)); }

Node& Node::set(const std::string& name, Node value) {
  value.key = name;
  Node* known = find(name);
  return known ? *known = std::move(value) : items.emplace_back(std::move(value));
}

const Node* find_repeated_key(const Node& map) {
  std::set<std::string_view> seen;
  for (const Node& member : map.items) {
    if (!seen.insert(member.key).second) return &member;
  }
  return nullptr;
}

}  // namespace darter::config
