// Parses the command line, runs the command, and turns what it throws into a message and an exit status.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>

#include "base/format.h"
#include "command.h"
#include "darter/session.h"

namespace darter::cli {
namespace {

void apply(const Flag& flag, const std::string& value) {
  try {
    if (!flag.choices.empty() && std::count(flag.choices.begin(), flag.choices.end(), value) == 0) {
      fail("'{}' is not one of {}", value, flag.value_name);
    }
    flag.set(value);
  } catch (const Error& error) {
    fail("{}: {}", flag.name, error.what());
  }
}

void declare(CLI::App& app, const Flag& flag) {
  if (flag.value_name.empty()) {
    app.add_flag_callback(
        flag.name, [&flag] { apply(flag, ""); }, flag.help);
    return;
  }
  const auto apply_all = [&flag](const CLI::results_t& values) {
    for (const std::string& value : values) apply(flag, value);
    return true;
  };
  CLI::Option* option = app.add_option(flag.name, CLI::callback_t(apply_all), flag.help);
  option->type_name(flag.value_name)->required(flag.required);
  // In the order given, since --then-task belongs to the --then before it.
  if (flag.repeated && !flag.greedy) option->trigger_on_parse();
  if (flag.greedy) option->expected(1, -1)->allow_extra_args();
  option->multi_option_policy(flag.repeated ? CLI::MultiOptionPolicy::TakeAll
                                            : CLI::MultiOptionPolicy::TakeLast);
}

int dispatch(int count, char** arguments) {
  CLI::App app("Darter runs vision models on images, videos and streams.", "darter");
  app.set_version_flag("--version", text("darter {}", version()));
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(34);

  struct Entry {
    CLI::App* parser;
    std::unique_ptr<Command> command;
    Flags flags;
  };
  std::deque<Entry> entries;
  for (const Registration* registration : Registration::all()) {
    Entry& entry = entries.emplace_back();
    entry.parser = app.add_subcommand(registration->name, registration->summary);
    entry.command = registration->make();
    entry.command->declare(entry.flags);
    for (const Flag& flag : entry.flags.all()) declare(*entry.parser, flag);
  }

  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kRefused;
  }
  for (const Entry& entry : entries) {
    if (entry.parser->parsed()) return entry.command->run();
  }
  note(app.help());
  return kRefused;
}

}  // namespace
}  // namespace darter::cli

int main(int count, char** arguments) {
  using namespace darter::cli;
  // A closed pipe or a full quota must be an error from write(), not the end of the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return dispatch(count, arguments);
  } catch (const std::bad_alloc&) {
    std::fputs("darter: out of memory: try a smaller batch or input size\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "darter: %s\n", error.what());
  }
  return kRefused;
}
