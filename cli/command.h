// How a command joins the program. Its file derives from Command and defines one Registration:
//
//   const Registration kInfer("infer", "Run a model on tensors", 20, make_command<Infer>);
//
// Flags are plain data, so that main.cpp alone compiles the parser.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/parse.h"
#include "options/options.h"

namespace darter::cli {

// Exit statuses. An Error that leaves a command is printed, and gives kRefused.
constexpr int kDone = 0;
constexpr int kSomeFailed = 1;
constexpr int kRefused = 2;

struct Flag {
  std::string name;        // As in "--device" or "-o,--output"; a positional argument has no dashes.
  std::string value_name;  // As in "FILE". Empty for a switch.
  std::string help;
  // Called with each value given, or once with "" for a switch. An Error is reported with the flag's name.
  std::function<void(const std::string&)> set;
  std::vector<std::string> choices;  // If not empty, the only values allowed.
  bool required = false;
  bool repeated = false;  // May be given more than once.
  bool greedy = false;    // Also takes the values that follow the first.
};

// A command's arguments. The variables keep their values unless the flag is given.
class Flags {
 public:
  Flag& add(std::string name, std::string value_name, std::string help,
            std::function<void(const std::string&)> set);
  Flag& add(std::string name, std::string value_name, std::string help, std::string& target);
  Flag& add(std::string name, std::string value_name, std::string help, std::vector<std::string>& target);
  Flag& add(std::string name, std::string value_name, std::string help, int& target, int least, int most);
  Flag& add(std::string name, std::string value_name, std::string help, double& target, double least,
            double most);
  Flag& add_switch(std::string name, std::string help, bool& target);
  // Required, unless the caller clears that.
  Flag& add_positional(std::string name, std::string help, std::string& target);
  Flag& add_positional(std::string name, std::string help, std::vector<std::string>& target);

  void add(const options::Table& table);
  void add_plugins();
  // The table of these options, and --plugin.
  void add_engine_options(Options& options);

  const std::deque<Flag>& all() const { return flags_; }

 private:
  std::deque<Flag> flags_;
};

// To standard output, as it is.
void print(const std::string& content);
// A line on standard error.
void note(const std::string& line);

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Flags& flags) = 0;
  // Gives the exit status.
  virtual int run() = 0;
};

template <class T>
std::unique_ptr<Command> make_command() {
  return std::make_unique<T>();
}

struct Registration {
  // The help lists the commands by rising `rank`.
  Registration(const char* name, const char* summary, int rank, std::unique_ptr<Command> (*make)());

  static const std::vector<const Registration*>& all();

  const char* name;
  const char* summary;
  int rank;
  std::unique_ptr<Command> (*make)();
};

}  // namespace darter::cli
