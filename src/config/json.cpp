#include <nlohmann/json.hpp>

#include "base/format.h"
#include "config/node.h"

namespace darter::config {
namespace {

using Json = nlohmann::json;

class TreeBuilder final : public Json::json_sax_t {
 public:
  explicit TreeBuilder(std::string_view packed_key) : packed_key_(packed_key) {}

  Node root;

  bool null() override { return add({}); }
  bool boolean(bool value) override { return packing_ ? pack(value) : add(value); }
  bool number_integer(int64_t value) override {
    constexpr int64_t kExact = int64_t{1} << 53;
    if (!packing_) return add(value);
    if (value > kExact || value < -kExact)
      packing_->beyond_doubles.emplace_back(packing_->values.size(), value);
    return pack(static_cast<double>(value));
  }
  bool number_unsigned(uint64_t value) override {
    if (value <= INT64_MAX) return number_integer(static_cast<int64_t>(value));
    return packing_ ? pack(static_cast<double>(value)) : add(value);
  }
  bool number_float(double value, const std::string& spelling) override {
    if (packing_) return pack(value);
    Node number(spelling);
    number.kind = Node::Kind::literal;
    return add(std::move(number));
  }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool key(std::string& name) override {
    key_ = std::move(name);
    return true;
  }

  bool start_object(size_t /*size*/) override { return open(Node::map()); }
  bool end_object() override {
    if (const Node* twice = find_repeated_key(*open_.back()))
      fail("the key '{:.64}' is given twice", twice->key);
    open_.pop_back();
    return true;
  }
  bool start_array(size_t /*size*/) override {
    if (packing_) return descend(open_.back());
    Node list = Node::list();
    if (packed_key_.empty() || key_ != packed_key_) return open(std::move(list));
    list.kind = Node::Kind::numbers;
    list.numbers = std::make_shared<Numbers>();
    open(std::move(list));
    packing_ = open_.back()->numbers.get();
    return true;
  }
  bool end_array() override {
    open_.pop_back();
    if (open_.empty() || open_.back()->kind != Node::Kind::numbers) packing_ = nullptr;
    return true;
  }

  // The library's message quotes the text, which may hold a password.
  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail("it is not valid JSON, at byte {}", position);
  }

 private:
  bool pack(double value) {
    packing_->values.push_back(value);
    return true;
  }

  bool add(Node node) {
    if (packing_) fail("'{}' holds something other than numbers", packed_key_);
    if (++nodes_ > kMostNodes) fail("it is beyond the limit of {} values", kMostNodes);
    node.key = std::exchange(key_, {});
    (open_.empty() ? root : open_.back()->items.emplace_back()) = std::move(node);
    return true;
  }

  bool open(Node node) {
    add(std::move(node));
    return descend(open_.empty() ? &root : &open_.back()->items.back());
  }

  bool descend(Node* node) {
    if (open_.size() == kDeepestNesting) fail("it is nested beyond the limit of {} levels", kDeepestNesting);
    open_.push_back(node);
    return true;
  }

  const std::string_view packed_key_;
  std::vector<Node*> open_;
  std::string key_;
  Numbers* packing_ = nullptr;
  size_t nodes_ = 0;
};

std::string in_quotes(const std::string& bytes, Json::error_handler_t bad = Json::error_handler_t::replace) {
  return Json(bytes).dump(-1, ' ', false, bad);
}

void write(const Node& node, std::string& out) {
  const bool is_map = node.kind == Node::Kind::map;
  switch (node.kind) {
    case Node::Kind::null:
    case Node::Kind::numbers: out += "null"; return;
    case Node::Kind::text: out += in_quotes(node.scalar); return;
    case Node::Kind::literal: out += node.scalar; return;
    case Node::Kind::list:
    case Node::Kind::map: break;
  }
  out += is_map ? '{' : '[';
  for (const Node& item : node.items) {
    if (&item != node.items.data()) out += ',';
    if (is_map) out += in_quotes(item.key) + ':';
    write(item, out);
  }
  out += is_map ? '}' : ']';
}

}  // namespace

Node parse_json(std::string_view source, std::string_view packed_key) {
  TreeBuilder builder(packed_key);
  Json::sax_parse(source.data(), source.data() + source.size(), &builder);
  return std::move(builder.root);
}

std::string to_json(const Node& node) {
  std::string out;
  write(node, out);
  return out;
}

bool is_utf8(const std::string& bytes) {
  return in_quotes(bytes) == in_quotes(bytes, Json::error_handler_t::ignore);
}

bool is_json_literal(const std::string& word) {
  if (word == "true" || word == "false") return true;
  if (word.empty() || word.find_first_not_of("0123456789+-.eE") != std::string::npos) return false;
  try {
    return parse_json(word).kind == Node::Kind::literal;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace darter::config
