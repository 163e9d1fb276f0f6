// Options as text, from flags or from the keys of a tree, on their way into a table.
#pragma once

#include "config/node.h"
#include "options/options.h"

namespace darter::config {

// The flags that were given, in order, each with its value.
using Settings = std::vector<std::pair<std::string, std::string>>;

// The same options, which also note each value in `settings`. Their device may be a list.
options::Table recording(options::Table table, Settings& settings);
// Those of the settings that the table has.
void replay(const Settings& settings, const options::Table& table);

// Fails with the node's line, if it has one.
[[noreturn]] void fail_at(const Node& node, const std::string& message);
// Fails with the nearest of the `known` keys.
[[noreturn]] void fail_unknown(const Node& member, const std::string& place,
                               const std::vector<std::string>& known);
// "did you mean ...?"
std::string suggestion(const std::string& given, const std::vector<std::string>& known);

// The scalar of a member, which must have one.
const std::string& text_of(const Node& member);
bool truth_of(const Node& member);
// The members of a map. A key with nothing after it has none.
const std::vector<Node>& members_of(const Node& member);

// Null if the table has none of that name.
const options::Option* find_option(const options::Table& table, const std::string& name);
// After the `others`.
std::vector<std::string> names_in(const options::Table& table, std::vector<std::string> others = {});
bool takes_a_path(const options::Option& option);
// A relative path starts at `folder`.
std::string path_from(const std::string& folder, const std::string& path);

// Gives a member's value to its option, and returns it as it was understood.
Node apply(const Node& member, const options::Option& option, const std::string& folder);

// "all" is every GPU, and a list with commas is its devices. One may come twice.
std::vector<std::string> devices_named(const std::string& device);

}  // namespace darter::config
