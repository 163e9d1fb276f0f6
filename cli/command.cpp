#include "command.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/format.h"
#include "darter/plugin.h"

namespace darter::cli {
namespace {

std::vector<const Registration*>& registrations() {
  static std::vector<const Registration*> list;
  return list;
}

}  // namespace

void print(const std::string& content) {
  const bool written = std::fwrite(content.data(), 1, content.size(), stdout) == content.size();
  // A reader that has seen enough, such as `head`, is no failure.
  if ((!written || std::fflush(stdout) != 0) && errno != EPIPE) {
    fail("cannot write to standard output: {}", std::strerror(errno));
  }
}

void note(const std::string& line) { std::fprintf(stderr, "%s\n", line.c_str()); }

Flag& Flags::add(std::string name, std::string value_name, std::string help,
                 std::function<void(const std::string&)> set) {
  flags_.push_back({std::move(name), std::move(value_name), std::move(help), std::move(set)});
  return flags_.back();
}

Flag& Flags::add(std::string name, std::string value_name, std::string help, std::string& target) {
  return add(std::move(name), std::move(value_name), std::move(help),
             [&target](const std::string& value) { target = value; });
}

Flag& Flags::add(std::string name, std::string value_name, std::string help,
                 std::vector<std::string>& target) {
  Flag& flag = add(std::move(name), std::move(value_name), std::move(help),
                   [&target](const std::string& value) { target.push_back(value); });
  flag.repeated = true;
  return flag;
}

Flag& Flags::add(std::string name, std::string value_name, std::string help, int& target, int least,
                 int most) {
  return add(std::move(name), std::move(value_name), std::move(help),
             [&target, least, most](const std::string& value) {
               target = static_cast<int>(parse_integer(value, least, most));
             });
}

Flag& Flags::add(std::string name, std::string value_name, std::string help, double& target, double least,
                 double most) {
  return add(std::move(name), std::move(value_name), std::move(help),
             [&target, least, most](const std::string& value) { target = parse_number(value, least, most); });
}

Flag& Flags::add_switch(std::string name, std::string help, bool& target) {
  return add(std::move(name), "", std::move(help),
             [&target](const std::string& /*value*/) { target = true; });
}

Flag& Flags::add_positional(std::string name, std::string help, std::string& target) {
  Flag& flag = add(std::move(name), " ", std::move(help), target);
  flag.required = true;
  return flag;
}

Flag& Flags::add_positional(std::string name, std::string help, std::vector<std::string>& target) {
  Flag& flag = add(std::move(name), " ", std::move(help), target);
  flag.required = flag.greedy = true;
  return flag;
}

void Flags::add(const options::Table& table) {
  for (const options::Option& option : table) {
    std::string name = "--" + option.name;
    std::replace(name.begin(), name.end(), '_', '-');
    const bool is_switch = option.value_name.empty();
    Flag& flag = add(name, option.value_name, option.help, [option, is_switch](const std::string& value) {
      option.set(is_switch ? "true" : value);
    });
    flag.repeated = option.repeated;
    if (!is_switch) flag.choices = option.choices;
  }
}

void Flags::add_plugins() {
  add("--plugin", "LIB.so", "Load a library of custom operators; may be repeated", load_plugin).repeated =
      true;
}

void Flags::add_engine_options(Options& options) {
  add(options::table_of(options));
  add_plugins();
}

Registration::Registration(const char* name, const char* summary, int rank,
                           std::unique_ptr<Command> (*make)())
    : name(name), summary(summary), rank(rank), make(make) {
  std::vector<const Registration*>& list = registrations();
  list.insert(
      std::find_if(list.begin(), list.end(), [&](const Registration* other) { return other->rank > rank; }),
      this);
}

const std::vector<const Registration*>& Registration::all() { return registrations(); }

}  // namespace darter::cli
