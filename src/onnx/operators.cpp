#include "onnx/operators.h"

#include <algorithm>
#include <unordered_map>

namespace darter::onnx {
namespace {

std::unordered_map<Name, Operator> collect_operators() {
  std::unordered_map<Name, Operator> table;
  for (const auto family :
       {activation_operators, arithmetic_operators,  attention_operators, constant_operators,
        control_operators,    convolution_operators, detection_operators, einsum_operators,
        fused_operators,      gather_operators,      matmul_operators,    normalisation_operators,
        pad_operators,        pool_operators,        qlinear_operators,   quantisation_operators,
        recurrent_operators,  reduction_operators,   reshape_operators,   resize_operators,
        sampling_operators,   selection_operators,   sequence_operators,  slice_operators,
        unfolding_operators}) {
    for (const Operator& row : family()) table.emplace(row.type, row);
  }
  return table;
}

// Takes the text up to the next separator off the front.
Name take_word(Name& words, char separator) {
  const Name word = words.substr(0, words.find(separator));
  words.remove_prefix(std::min(word.size() + 1, words.size()));
  return word;
}

// The values that the attribute may have, or "" for any; nothing if the operator does not consume it.
std::optional<Name> allowed_values(const Operator& row, Name attribute) {
  for (Name rules = row.attributes; !rules.empty();) {
    Name rule = take_word(rules, ' ');
    if (take_word(rule, '=') == attribute) return rule;
  }
  return std::nullopt;
}

bool is_among(Name value, Name values) {
  while (!values.empty()) {
    if (take_word(values, '|') == value) return true;
  }
  return false;
}

std::string full_type(const Node& node) {
  return node.domain.empty() ? std::string(node.type) : text("{}.{}", node.domain, node.type);
}

}  // namespace

const Operator* built_in_operator(Name type) {
  static const std::unordered_map<Name, Operator> table = collect_operators();
  const auto found = table.find(type);
  return found != table.end() ? &found->second : nullptr;
}

const Operator* find_operator(const Node& node) {
  // A dot in the type would let a node pass for one of another domain.
  const bool is_plain = node.type.find('.') == Name::npos;
  const Operator* custom = node.domain.empty() ? nullptr : custom_operator(node);
  return custom != nullptr || !is_plain ? custom : built_in_operator(full_type(node));
}

void add_unsupported(const Node& node, std::set<std::string>& unsupported) {
  const Operator* row = find_operator(node);
  if (row == nullptr) {
    unsupported.insert(full_type(node));
    return;
  }
  if (row != built_in_operator(row->type)) return;  // A plug-in judges its own attributes.
  for (const Attribute& attribute : node.attributes) {
    const std::optional<Name> allowed = allowed_values(*row, attribute.name);
    if (!allowed) unsupported.insert(text("{} with the attribute {}", node.type, attribute.name));
    if (attribute.tensor && !attribute.tensor->array) {
      unsupported.insert(text("tensors of {}", name_of(attribute.tensor->element)));
    }
    if (!allowed || allowed->empty()) continue;
    const auto check = [&](Name value) {
      if (!is_among(value, *allowed))
        unsupported.insert(text("{} with {}={}", node.type, attribute.name, value));
    };
    for (const Name value : attribute.strings) check(value);
    for (const int64_t value : attribute.ints) check(std::to_string(value));
  }
}

}  // namespace darter::onnx
