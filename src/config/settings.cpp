#include "config/settings.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <numeric>

#include "base/format.h"
#include "base/parse.h"
#include "darter/session.h"

namespace darter::config {
namespace {

// Two letters that are swapped count as one edit.
size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same =
          std::tolower(static_cast<uint8_t>(a[i - 1])) == std::tolower(static_cast<uint8_t>(b[j - 1]));
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (same ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

std::vector<std::string> values_of(const Node& member, const options::Option& option) {
  if (member.kind != Node::Kind::list) return {text_of(member)};
  std::vector<std::string> values;
  for (const Node& item : member.items) {
    if (item.scalar.empty()) fail_at(member, text("{}: give a list of plain values", member.key));
    if (option.repeated || values.empty()) {
      values.push_back(item.scalar);
    } else {
      values[0] += (option.value_name.starts_with("WxH") ? "x" : ",") + item.scalar;
    }
  }
  return values;
}

}  // namespace

options::Table recording(options::Table table, Settings& settings) {
  for (options::Option& option : table) {
    if (option.name == "device") option.help += "; all, or a list such as cuda:0,cuda:1, spreads the work";
    option.store = [&settings, name = option.name, store = option.store](const std::string& value) {
      store(value);
      settings.emplace_back(name, value);
    };
  }
  return table;
}

void replay(const Settings& settings, const options::Table& table) {
  for (const auto& [name, value] : settings) {
    if (const options::Option* option = find_option(table, name)) option->set(value);
  }
}

void fail_at(const Node& node, const std::string& message) {
  throw Error(node.line > 0 ? text("line {}: {}", node.line, message) : message);
}

std::string suggestion(const std::string& given, const std::vector<std::string>& known) {
  if (known.empty()) return "there is none";
  const std::string_view word = std::string_view(given).substr(0, 64);
  const auto nearer = [&](const std::string& a, const std::string& b) {
    return edits_between(word, a) < edits_between(word, b);
  };
  return text("did you mean '{}'?", *std::min_element(known.begin(), known.end(), nearer));
}

void fail_unknown(const Node& member, const std::string& place, const std::vector<std::string>& known) {
  fail_at(member, text("unknown key '{:.64}' in {}; {}", member.key, place, suggestion(member.key, known)));
}

const std::string& text_of(const Node& member) {
  if (member.kind == Node::Kind::list || member.kind == Node::Kind::map)
    fail_at(member, text("{}: give one plain value", member.key));
  if (member.scalar.empty()) fail_at(member, text("{}: the value is missing", member.key));
  if (member.scalar.find('\0') != std::string::npos)
    fail_at(member, text("{}: it holds a zero byte", member.key));
  return member.scalar;
}

bool truth_of(const Node& member) {
  std::string word = text_of(member);
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  fail_at(member, text("{}: '{:.64}' is neither true nor false", member.key, member.scalar));
}

const std::vector<Node>& members_of(const Node& member) {
  if (member.kind != Node::Kind::map && member.kind != Node::Kind::null)
    fail_at(member, text("{}: give keys with their values, as in {{key: value}}", member.key));
  return member.items;
}

const options::Option* find_option(const options::Table& table, const std::string& name) {
  for (const options::Option& option : table) {
    if (option.name == name) return &option;
  }
  return nullptr;
}

std::vector<std::string> names_in(const options::Table& table, std::vector<std::string> others) {
  for (const options::Option& option : table) others.push_back(option.name);
  return others;
}

bool takes_a_path(const options::Option& option) {
  const std::string& kind = option.value_name;
  return kind == "FILE" || kind == "PATH" || kind == "FOLDER" || kind == "MODEL";
}

std::string path_from(const std::string& folder, const std::string& path) {
  return std::filesystem::path(folder) / path;
}

Node apply(const Node& member, const options::Option& option, const std::string& folder) {
  Node understood = member;
  if (option.value_name.empty()) {
    understood = truth_of(member);
  } else if (takes_a_path(option)) {
    understood = path_from(folder, text_of(member));
  }
  understood.key = member.key;
  understood.line = member.line;
  for (const std::string& value : values_of(understood, option)) {
    try {
      option.set(value);
    } catch (const Error& error) {
      fail_at(member, text("{}: {}", member.key, error.what()));
    }
  }
  return understood;
}

std::vector<std::string> devices_named(const std::string& device) {
  std::vector<std::string> devices;
  if (device == "all") {
    for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) devices.push_back(text("cuda:{}", ordinal));
    if (devices.empty()) devices.emplace_back("auto");
    return devices;
  }
  devices = split(device, ',');
  for (std::string& name : devices) name.erase(0, name.find_first_not_of(' '));
  return devices;
}

}  // namespace darter::config
