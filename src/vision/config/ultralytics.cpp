// The metadata of Ultralytics' exports. Its values are Python literals, and any key may be absent.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <variant>
#include <vector>

#include "base/format.h"
#include "vision/config/config.h"

namespace darter::vision {
namespace {

using Token = std::variant<int, std::string>;

void append_utf8(std::string& to, uint32_t code) {
  constexpr uint32_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  const int followers = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  to += static_cast<char>(kLeads[followers] | code >> 6 * followers);
  for (int i = followers - 1; i >= 0; --i) to += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

// Takes what follows a backslash, as Python's repr() writes it.
void take_escape(std::string_view& rest, std::string& to) {
  const char kind = rest.front();
  rest.remove_prefix(1);
  constexpr std::string_view kNumeric = "xuU", kLetters = "nrt";
  if (const size_t index = kNumeric.find(kind); index != std::string_view::npos) {
    const std::string_view digits = rest.substr(0, 2 << index);
    uint32_t code = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
    append_utf8(to, code);
    rest.remove_prefix(digits.size());
  } else {
    const size_t letter = kLetters.find(kind);
    to += letter == std::string_view::npos ? kind : "\n\r\t"[letter];
  }
}

// The numbers and strings of a flat list or dictionary, in order. Nothing if it holds anything else.
std::optional<std::vector<Token>> tokens_of(std::string_view rest) {
  std::vector<Token> tokens;
  while (!rest.empty()) {
    const char next = rest.front();
    if (next >= '0' && next <= '9') {
      int value = 0;
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
      if (error != std::errc()) return std::nullopt;
      tokens.emplace_back(value);
      rest.remove_prefix(end - rest.data());
      continue;
    }
    rest.remove_prefix(1);
    if (next == '\'' || next == '"') {
      std::string value;
      while (!rest.empty() && rest.front() != next) {
        const char byte = rest.front();
        rest.remove_prefix(1);
        if (byte == '\\' && !rest.empty()) {
          take_escape(rest, value);
        } else {
          value += byte;
        }
      }
      if (rest.empty()) return std::nullopt;
      rest.remove_prefix(1);
      tokens.emplace_back(std::move(value));
    } else if (std::string_view("[](){},: \n").find(next) == std::string_view::npos) {
      return std::nullopt;
    }
  }
  return tokens;
}

// Either {0: 'person', ...} or ['person', ...].
std::map<int, std::string> parse_names(const std::string& literal) {
  const std::optional<std::vector<Token>> tokens = tokens_of(literal);
  const size_t step = literal.starts_with('{') ? 2 : 1;
  if (!tokens || tokens->size() % step != 0) {
    fail(
        "the model's metadata has names = {:.60}, which is no Python list or dictionary of labels; "
        "export the model again",
        literal);
  }
  const auto as_text = [](const Token& token) {
    return token.index() == 0 ? std::to_string(std::get<int>(token)) : std::get<std::string>(token);
  };
  std::map<int, std::string> names;
  for (size_t i = 0; i < tokens->size(); i += step) {
    int id = static_cast<int>(i / step);
    const std::string key = as_text((*tokens)[i]);
    if (step == 2) std::from_chars(key.data(), key.data() + key.size(), id);
    names[id] = as_text((*tokens)[i + step - 1]);
  }
  return names;
}

// One number stands for two equal ones.
std::array<int, 2> parse_pair(const char* key, const std::string& literal) {
  const std::vector<Token> tokens = tokens_of(literal).value_or(std::vector<Token>{});
  const auto sound = [](const Token& token) {
    return token.index() == 0 && std::get<int>(token) > 0 && std::get<int>(token) <= kMaxInputSide;
  };
  if (tokens.empty() || tokens.size() > 2 || !std::all_of(tokens.begin(), tokens.end(), sound)) {
    fail(
        "the model's metadata has {} = {:.60}, where two numbers from 1 to {} belong; export the model again",
        key, literal, kMaxInputSide);
  }
  return {std::get<int>(tokens.front()), std::get<int>(tokens.back())};
}

}  // namespace

void read_ultralytics(const std::map<std::string, std::string>& metadata, Config& config) {
  const auto value = [&](const char* key) {
    const auto found = metadata.find(key);
    return found == metadata.end() ? std::string() : found->second;
  };
  const auto mentions = [&](const char* key, const char* word) {
    std::string lowered = value(key);
    for (char& byte : lowered) byte = static_cast<char>(std::tolower(static_cast<unsigned char>(byte)));
    return lowered.find(word) != std::string::npos;
  };
  const std::map<std::string, TaskKind> tasks{
      {"classify", TaskKind::classify}, {"detect", TaskKind::detect}, {"segment", TaskKind::segment},
      {"semantic", TaskKind::segment},  {"pose", TaskKind::pose},     {"obb", TaskKind::obb},
      {"depth", TaskKind::depth}};
  if (const auto task = tasks.find(value("task")); task != tasks.end()) config.task = task->second;
  const bool named = value("names").starts_with('{') || value("names").starts_with('[');
  const bool marked = config.task || named || mentions("author", "ultralytics") ||
                      metadata.contains("imgsz") || metadata.contains("end2end") ||
                      metadata.contains("kpt_shape") || mentions("head", "detr");
  if (!marked) return;

  config.yolo_origin = "the model's metadata (Ultralytics)";
  config.from_yolov5 =
      metadata.contains("stride") && !metadata.contains("task") && !metadata.contains("imgsz");
  if (named) config.labels = {parse_names(value("names")), config.yolo_origin};
  if (metadata.contains("imgsz")) {
    const auto [height, width] = parse_pair("imgsz", value("imgsz"));
    config.size = {width, height};
  }
  if (metadata.contains("kpt_shape")) {
    const auto [keypoints, values] = parse_pair("kpt_shape", value("kpt_shape"));
    if (values != 2 && values != 3)
      fail("the model's kpt_shape gives a keypoint {} values, not 2 or 3", values);
    config.keypoints = keypoints;
    config.keypoint_values = values;
  }

  const char* naming_key = metadata.contains("head") ? "head" : "description";
  if (mentions(naming_key, "rtdetr") || mentions(naming_key, "rt-detr")) {
    config.layout = Layout::rtdetr;
  } else if (mentions("end2end", "true") || mentions("args", "'nms': true") || mentions(naming_key, "v10")) {
    config.layout = Layout::yolov10;
  }
}

}  // namespace darter::vision
