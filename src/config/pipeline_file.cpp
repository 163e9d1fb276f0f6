#include "config/pipeline_file.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "base/file.h"
#include "base/format.h"
#include "base/parse.h"

namespace darter::config {
namespace {

constexpr int kVersion = 1;
constexpr size_t kLargestFile = 4 << 20;
constexpr size_t kLongestChain = 8, kMostSecondModels = 8;
constexpr size_t kNoPlace = std::string::npos;

// After parsing, so that a value cannot change the file's structure.
void expand_variables(Node& node) {
  for (Node& item : node.items) expand_variables(item);
  std::string& value = node.scalar;
  for (size_t at = 0, done = 0; (at = value.find("${", done)) != kNoPlace;) {
    if (at > done && value[at - 1] == '$') {
      value.erase(at, 1);
      done = at + 1;
      continue;
    }
    const size_t end = value.find('}', at);
    if (end == kNoPlace) fail_at(node, "a ${ has no closing }; write $${ for those characters themselves");
    const std::string name = value.substr(at + 2, end - at - 2);
    const char* found = std::getenv(name.c_str());
    if (!found) fail_at(node, text("the environment variable {} is not set", name));
    value.replace(at, end + 1 - at, found);
    done = at + std::string_view(found).size();
    if (is_json_literal(value)) node.kind = Node::Kind::literal;
  }
}

void require_known(const Node& map, const std::string& place, const std::vector<std::string>& known) {
  for (const Node& member : members_of(map)) {
    if (std::count(known.begin(), known.end(), member.key) == 0) fail_unknown(member, place, known);
  }
}

template <class Parse>
auto parse_at(const Node& member, Parse parse) {
  const std::string& value = text_of(member);
  try {
    return parse(value);
  } catch (const Error& error) {
    fail_at(member, text("{}: {}", member.key, error.what()));
  }
}

options::Table model_keys(SecondModel& model) {
  options::Table table = options::table_of(model.options);
  std::erase_if(table, [](const options::Option& option) { return option.name.starts_with("then"); });
  for (options::Option& option : options::table_of(model)) table.push_back(std::move(option));
  return table;
}

class ModelReader {
 public:
  ModelReader(const Node& models, std::string folder) : models_(models), folder_(std::move(folder)) {
    for (const Node& member : members_of(models)) names_.push_back(member.key);
  }

  ModelEntry read(const Node& member) {
    ModelEntry entry{.name = member.key};
    SecondModel model = read_chain(member, entry.keys);
    entry.path = model.path;
    entry.options = std::move(model.options);
    const options::Table of_tasks = options::table_of(entry.options.task);
    entry.is_for_pictures = std::any_of(member.items.begin(), member.items.end(), [&](const Node& item) {
      return item.key == "then" || find_option(of_tasks, item.key);
    });
    return entry;
  }

  std::set<std::string> second_models;

 private:
  SecondModel read_chain(const Node& member, std::string& keys) {
    check_name(member, "model");
    keys += to_json(member);
    if (keys.size() > kLargestFile) fail_at(member, "the models have too many second models");
    SecondModel model{.name = member.key};
    const options::Table table = model_keys(model);
    if (member.is_scalar()) model.path = path_from(folder_, text_of(member));
    for (const Node& item : member.is_scalar() ? member.items : members_of(member)) {
      if (item.key == "path") {
        model.path = path_from(folder_, text_of(item));
      } else if (item.key == "then") {
        chain_.push_back(member.key);
        model.options.then = read_then(item, keys);
        chain_.pop_back();
      } else if (const options::Option* option = find_option(table, item.key)) {
        apply(item, *option, folder_);
      } else {
        fail_unknown_key(item, member.key, table);
      }
    }
    if (model.path.empty()) fail_at(member, text("the model '{}' has no path", member.key));
    return model;
  }

  std::vector<SecondModel> read_then(const Node& member, std::string& keys) {
    if (member.items.size() > kMostSecondModels || chain_.size() > kLongestChain)
      fail_at(member, text("then: beyond the limit of {} models", kMostSecondModels));
    std::vector<SecondModel> then;
    for (Node item : member.kind == Node::Kind::list ? member.items : std::vector{member}) {
      item.key = member.key;
      const std::string& name = text_of(item);
      const Node* second = models_.find(name);
      if (!second) fail_at(item, text("then: there is no model '{}'; {}", name, suggestion(name, names_)));
      if (std::count(chain_.begin(), chain_.end(), name) > 0)
        fail_at(item, text("then: the model '{}' would run after itself", name));
      second_models.insert(name);
      keys += name;
      then.push_back(read_chain(*second, keys));
    }
    return then;
  }

  [[noreturn]] static void fail_unknown_key(const Node& item, const std::string& model,
                                            const options::Table& table) {
    RunOptions ignored;
    if (item.key == "lines" || item.key == "zones" || find_option(stream_keys(ignored), item.key))
      fail_at(item, text("the key '{}' belongs to a stream, not to the model '{}'", item.key, model));
    fail_unknown(item, text("the model '{}'", model), names_in(table, {"path", "then"}));
  }

  const Node& models_;
  const std::string folder_;
  std::vector<std::string> names_, chain_;
};

void read_broker(const Node& member, MqttSettings& mqtt) {
  const std::string& url = text_of(member);
  mqtt.tls = url.starts_with("mqtts://");
  std::string rest = url.substr(std::min(url.find("://"), url.size())).erase(0, 3);
  const size_t at = rest.rfind('@');
  if (at != kNoPlace) mqtt.login = rest.substr(0, at);
  mqtt.host = rest.substr(at + 1);
  if (mqtt.host.ends_with('/')) mqtt.host.pop_back();
  if ((!mqtt.tls && !url.starts_with("mqtt://")) || mqtt.host.empty() ||
      mqtt.host.find_first_of("/?# ") != kNoPlace)
    fail_at(member, "url: it is not mqtt://HOST or mqtts://HOST, with an optional NAME:PASSWORD@ and :PORT");
  if (mqtt.host.ends_with(']') || mqtt.host.find(':') == kNoPlace) mqtt.host += mqtt.tls ? ":8883" : ":1883";
  if (mqtt.host.ends_with(':') ||
      mqtt.host.find_first_not_of("0123456789", mqtt.host.rfind(':') + 1) != kNoPlace)
    fail_at(member, "url: its port is not a number");
}

MqttSettings read_mqtt(const Node& map, const std::string& folder) {
  require_known(map, "mqtt",
                {"url", "topic", "username", "password", "client_id", "queue", "tls_verify", "ca_file"});
  MqttSettings mqtt;
  for (const Node& member : map.items) {
    constexpr size_t kLongest = 8192;
    if (text_of(member).size() > kLongest) fail_at(member, text("{}: it is too long", member.key));
    if (member.key == "url") read_broker(member, mqtt);
    if (member.key == "username") mqtt.username = member.scalar;
    if (member.key == "password") mqtt.password = member.scalar;
    if (member.key == "client_id") mqtt.client_id = member.scalar;
    if (member.key == "ca_file") mqtt.ca_file = path_from(folder, member.scalar);
    if (member.key == "tls_verify") mqtt.tls_verify = truth_of(member);
    if (member.key == "queue")
      mqtt.queue =
          parse_at(member, [](const std::string& value) { return parse_integer(value, 1, 10'000'000); });
    if (member.key != "topic") continue;
    mqtt.topic = member.scalar.substr(0, member.scalar.find_last_not_of('/') + 1);
    if (mqtt.topic.empty() || mqtt.topic.find_first_of("+#") != kNoPlace || !is_plain_text(mqtt.topic))
      fail_at(member, "topic: it must be text without + and #");
  }
  if (mqtt.host.empty()) fail_at(map, "mqtt has no url");
  return mqtt;
}

int64_t parse_bytes(const std::string& value) {
  const size_t end = std::min(value.find_first_not_of("0123456789."), value.size());
  std::string unit = value.substr(std::min(value.find_first_not_of(' ', end), value.size()));
  if (unit.ends_with('B')) unit.pop_back();
  const bool binary = unit.size() == 2 && unit[1] == 'i';
  const size_t power = unit.empty() ? 0 : std::string_view("KMGT").find(unit[0] == 'k' ? 'K' : unit[0]) + 1;
  if (end == 0 || unit.size() > (binary ? 2 : 1) || (!unit.empty() && power == 0))
    fail("'{}' is not a size, as in 500MB or 2GiB", value);
  double bytes = parse_number(value.substr(0, end), 0, 1e15);
  for (size_t i = 0; i < power; ++i) bytes *= binary ? 1024 : 1000;
  if (bytes < 1000 || bytes > 1e18) fail("'{}' is not between 1KB and 1000000TB", value);
  return static_cast<int64_t>(bytes);
}

SnapshotSettings read_snapshots(const Node& map, const std::string& folder) {
  require_known(map, "snapshots", {"folder", "quota"});
  if (!map.find("folder")) fail_at(map, "snapshots has no folder");
  SnapshotSettings snapshots{path_from(folder, text_of(*map.find("folder")))};
  if (const Node* quota = map.find("quota")) snapshots.quota = parse_at(*quota, parse_bytes);
  return snapshots;
}

// Before the other keys, which a later version may have changed.
void check_version(const Node& root) {
  const Node* stated = root.find("version");
  if (!stated) return;
  const double version =
      parse_at(*stated, [](const std::string& value) { return parse_number(value, 1, 1e6); });
  if (version != kVersion)
    fail_at(*stated, text("this Darter reads version {} of the file, not {}; upgrade it", kVersion, version));
}

void add_arguments(const Invocation& invocation, PipelineFile& file) {
  for (const std::string& path : invocation.models) {
    Node member;
    member.key = std::filesystem::path(path).stem();
    check_name(member, "model");
    for (const ModelEntry& other : file.models) {
      if (other.name == member.key)
        fail("two models are named '{}'; rename {}, or give them names in a pipeline file", member.key, path);
    }
    file.models.push_back({.name = member.key, .path = path, .keys = path});
  }
  for (ModelEntry& model : file.models) {
    replay(invocation.flags, options::table_of(model.options));
    const options::Table of_tasks = options::table_of(model.options.task);
    for (const auto& [name, value] : invocation.flags)
      model.is_for_pictures |= name == "then" || find_option(of_tasks, name);
  }
}

}  // namespace

PipelineFile parse_pipeline_file(std::string_view content, const Invocation& invocation) {
  Node root = parse_yaml(content);
  if (root.kind != Node::Kind::map && root.kind != Node::Kind::null)
    fail_at(root, "it is no pipeline file, which has the keys version, models and streams");
  check_version(root);
  // As in Compose files, these only hold anchors.
  std::erase_if(root.items, [](const Node& member) { return member.key.starts_with("x-"); });
  require_known(root, "the file", {"version", "models", "streams", "mqtt", "snapshots"});
  expand_variables(root);
  const auto section = [&](const char* name) { return root.find(name) ? *root.find(name) : Node(); };

  PipelineFile file;
  StreamContext& context = file.context;
  context = {.folder = std::filesystem::path(invocation.file).parent_path(),
             .defaults = invocation.defaults,
             .flags = invocation.flags};
  const Node models = section("models"), streams = section("streams");
  ModelReader reader(models, context.folder);
  for (const Node& member : models.items) file.models.push_back(reader.read(member));
  add_arguments(invocation, file);
  for (const ModelEntry& model : file.models) {
    context.models.push_back(model.name);
    if (file.models.size() == reader.second_models.size() + 1 && !reader.second_models.contains(model.name))
      context.default_model = model.name;
  }
  for (const Node& member : members_of(streams)) file.streams.push_back(read_stream(member, context));
  if (const Node mqtt = section("mqtt"); mqtt.kind != Node::Kind::null)
    file.mqtt = read_mqtt(mqtt, context.folder);
  if (const Node snapshots = section("snapshots"); snapshots.kind != Node::Kind::null)
    file.snapshots = read_snapshots(snapshots, context.folder);
  return file;
}

PipelineFile read_pipeline_file(const Invocation& invocation) {
  if (invocation.file.empty()) return parse_pipeline_file("", invocation);
  const std::string content = read_file(invocation.file, kLargestFile);
  try {
    return parse_pipeline_file(content, invocation);
  } catch (const Error& error) {
    fail("{}: {}", invocation.file, error.what());
  }
}

}  // namespace darter::config
