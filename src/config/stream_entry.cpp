#include "config/stream_entry.h"

#include <algorithm>

#include "analytics/outline.h"
#include "base/format.h"
#include "base/parse.h"
#include "media/sources/location.h"

namespace darter::config {
namespace {

constexpr size_t kLongestName = 128, kLongestSource = 8192, kMostOutlines = 256, kMostPoints = 1024;

// From [[x, y], ...] or, as the flags have it, [x, y, x, y, ...].
Outline read_outline(const Node& member, const char* kind) {
  check_name(member, kind);
  const auto refuse = [&] {
    fail_at(member,
            text("the {} '{}' is not a list of points, as in [[100, 400], [700, 400]]", kind, member.key));
  };
  std::vector<std::string> numbers;
  if (member.is_scalar()) numbers = split(member.scalar, ',');
  for (const Node& item : member.items) {
    if (member.kind != Node::Kind::list || item.kind == Node::Kind::map) refuse();
    if (item.kind != Node::Kind::list) numbers.push_back(item.scalar);
    if (item.kind == Node::Kind::list && (item.items.size() != 2 || numbers.size() % 2 != 0)) refuse();
    for (const Node& coordinate : item.items) numbers.push_back(coordinate.scalar);
  }
  if (numbers.empty() || numbers.size() % 2 != 0) refuse();
  if (numbers.size() > 2 * kMostPoints)
    fail_at(member, text("the {} '{}' is beyond the limit of {} points", kind, member.key, kMostPoints));
  constexpr double kAnywhere = 1e9;
  Outline outline{member.key};
  try {
    for (size_t i = 0; i < numbers.size(); i += 2) {
      outline.points.push_back({parse_number(numbers[i], -kAnywhere, kAnywhere),
                                parse_number(numbers[i + 1], -kAnywhere, kAnywhere)});
    }
  } catch (const Error&) {
    refuse();
  }
  return outline;
}

Node read_outlines(const Node& member, TrackingOptions& tracking) {
  const bool are_lines = member.key == "lines";
  if (members_of(member).size() > kMostOutlines)
    fail_at(member, text("{}: they are beyond the limit of {}", member.key, kMostOutlines));
  Node understood = Node::map();
  for (const Node& item : member.items) {
    const Outline outline = read_outline(item, are_lines ? "line" : "zone");
    TrackingOptions alone;
    (are_lines ? alone.lines : alone.zones).push_back(outline);
    try {
      analytics::check(alone);
    } catch (const Error& error) {
      fail_at(item, error.what());
    }
    (are_lines ? tracking.lines : tracking.zones).push_back(outline);
    Node& points = understood.set(item.key, Node::list());
    for (const auto& [x, y] : outline.points) points.items.push_back(Node::list({x, y}));
  }
  return understood;
}

std::string read_source(const Node& member, const std::string& folder) {
  const std::string& source = text_of(member);
  if (source.size() > kLongestSource || source.find_first_of("\r\n") != std::string::npos)
    fail_at(member, text("source: it must be one line of at most {} bytes", kLongestSource));
  return source == "-" || source.find("://") != std::string::npos ? source : path_from(folder, source);
}

[[noreturn]] void fail_unknown_key(const Node& member, const std::string& stream,
                                   const options::Table& table) {
  PipelineOptions ignored;
  if (find_option(options::table_of(ignored), member.key))
    fail_at(member, text("the key '{}' belongs to a model, not to the stream '{}'", member.key, stream));
  fail_unknown(member, text("the stream '{}'", stream),
               names_in(table, {"source", "model", "lines", "zones", "snapshots"}));
}

}  // namespace

Node StreamEntry::shown() const {
  Node entry = keys;
  entry.set("source", media::redact(source));
  return entry;
}

options::Table stream_keys(RunOptions& options) {
  options::Table table = options::table_of(options);
  std::erase_if(table, [](const options::Option& option) {
    return option.name == "name" || option.name == "line" || option.name == "zone";
  });
  for (options::Option& option : options::overrides_of(options)) table.push_back(std::move(option));
  return table;
}

StreamEntry read_stream(const Node& member, const StreamContext& context) {
  check_name(member, "stream");
  StreamEntry entry{.name = member.key, .model = context.default_model, .options = context.defaults};
  entry.keys = Node::map({{"source", ""}, {"model", ""}});
  const options::Table table = stream_keys(entry.options);
  if (member.is_scalar()) entry.source = read_source(member, context.folder);
  for (const Node& item : member.is_scalar() ? member.items : members_of(member)) {
    if (item.key == "source") {
      entry.source = read_source(item, context.folder);
    } else if (item.key == "model") {
      entry.model = text_of(item);
      if (std::count(context.models.begin(), context.models.end(), entry.model) == 0)
        fail_at(item,
                text("there is no model '{:.64}'; {}", entry.model, suggestion(entry.model, context.models)));
    } else if (item.key == "lines" || item.key == "zones") {
      entry.keys.set(item.key, read_outlines(item, entry.options.tracking));
    } else if (item.key == "snapshots") {
      entry.keys.set(item.key, entry.saves_snapshots = truth_of(item));
    } else if (const options::Option* option = find_option(table, item.key)) {
      entry.keys.set(item.key, apply(item, *option, context.folder));
    } else {
      fail_unknown_key(item, entry.name, table);
    }
  }
  if (entry.source.empty()) fail_at(member, text("the stream '{}' has no source", entry.name));
  if (entry.model.empty()) fail_at(member, text("the stream '{}' does not name its model", entry.name));
  entry.keys.set("source", entry.source);
  entry.keys.set("model", entry.model);
  replay(context.flags, options::table_of(entry.options));
  entry.options.name = entry.name;
  try {
    analytics::check(entry.options.tracking);
  } catch (const Error& error) {
    fail_at(member, error.what());
  }
  return entry;
}

bool is_plain_text(const std::string& name) {
  if (!is_utf8(name)) return false;
  for (size_t at = 0; at < name.size();) {
    uint32_t code = static_cast<uint8_t>(name[at++]);
    const int more = code < 0x80 ? 0 : code < 0xe0 ? 1 : code < 0xf0 ? 2 : 3;
    if (more > 0) code &= 0x3f >> more;
    for (int i = 0; i < more; ++i) code = code << 6 | (name[at++] & 0x3f);
    const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    if (is_control || (code >= 0xfdd0 && code < 0xfdf0) || (code & 0xfffe) == 0xfffe) return false;
  }
  return true;
}

void check_name(const Node& member, const char* kind) {
  const std::string& name = member.key;
  if (name.empty() || name.size() > kLongestName || name == "." || name == ".." || !is_plain_text(name)) {
    fail_at(member,
            text("a {}'s name must be 1 to {} bytes of UTF-8 without control characters, and not . or ..",
                 kind, kLongestName));
  }
}

}  // namespace darter::config
