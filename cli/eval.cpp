// darter eval: a model's accuracy on labelled pictures.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/dtype.h"
#include "base/format.h"
#include "command.h"
#include "evaluate/scorer.h"
#include "profile/report/table.h"

namespace darter::cli {
namespace {

using Json = nlohmann::ordered_json;

// Average precision follows the curve down to the least confident detections.
constexpr float kLeastScore = 0.001F;

struct Measured {
  std::string model;
  std::optional<Precision> precision;
  evaluate::Scorer scorer;

  std::string title() const { return precision ? text("{} in {}", model, name_of(*precision)) : model; }
};

// Notices as they come, and on a terminal a count.
class Progress {
 public:
  explicit Progress(size_t total) : total_(total) {}

  void update(Run& run, size_t done) const {
    for (const Notice& notice : run.take_notices()) {
      erase();
      note(text("{}: {}: {}", notice.failed ? "error" : "warning", notice.source, notice.message));
    }
    if (has_terminal_) std::fprintf(stderr, "\r%zu of %zu pictures", done, total_);
  }
  void erase() const {
    if (has_terminal_) std::fputs("\r\x1b[K", stderr);
  }

 private:
  size_t total_;
  bool has_terminal_ = isatty(STDERR_FILENO) != 0;
};

Json number(std::optional<double> value) { return value ? Json(*value) : Json(); }

std::string cell(std::optional<double> value) { return value ? text("{:.4f}", *value) : "-"; }

class Eval : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_positional("MODEL", "An ONNX file", model_);
    flags.add_positional("DATA", "A folder of class folders, a COCO JSON file, or a YOLO data set",
                         data_path_);
    flags.add("--images", "FOLDER", "Where the pictures of a COCO file are, if not near it", pictures_);
    flags.add("--against", "MODEL", "Also measure this model, and compare the two", other_);
    const auto set_precision = [&](const std::string& name) {
      other_precision_ =
          static_cast<Precision>(std::ranges::find(kPrecisionNames, name) - kPrecisionNames.begin());
    };
    flags
        .add("--against-precision", "P",
             "The precision of that model, or without one a second precision of the first", set_precision)
        .choices = {kPrecisionNames.begin(), kPrecisionNames.end()};
    flags.add_switch("--json", "Print one JSON object", json_);
    options::Table table = options::table_of(options_);
    std::erase_if(table, [](const options::Option& option) {
      return option.name.starts_with("then") || option.name == "max_latency" || option.name == "decoder";
    });
    flags.add(table);
    flags.add_plugins();
  }

  int run() override {
    data_ = evaluate::read_data_set(data_path_, pictures_);
    for (const std::string& warning : data_.warnings) note("warning: " + warning);
    if (data_.has_objects && !options_.task.min_score) options_.task.min_score = kLeastScore;
    if (!data_.has_objects) options_.task.top_k = std::max(options_.task.top_k.value_or(0), 5);

    std::vector<Measured> all;
    all.push_back(measure(model_, options_));
    if (!other_.empty() || other_precision_) {
      if (other_precision_) options_.engine.precision = other_precision_;
      all.push_back(measure(other_.empty() ? model_ : other_, options_));
    }
    print(json_ ? as_json(all) : as_text(all));
    const auto is_whole = [&](const Measured& each) {
      return each.scorer.pictures() == data_.examples.size();
    };
    return std::all_of(all.begin(), all.end(), is_whole) ? kDone : kSomeFailed;
  }

 private:
  Measured measure(const std::string& model, const PipelineOptions& options) const {
    Pipeline pipeline(model, options);
    for (const std::string& line : pipeline.notes()) note(line);
    std::vector<std::string> warnings;
    Measured measured{model, options.engine.precision, {data_, pipeline.task(), pipeline.labels(), warnings}};
    for (const std::string& warning : warnings) note("warning: " + warning);

    std::multimap<std::string, const evaluate::Example*> waiting;
    std::vector<Source> sources;
    for (const evaluate::Example& example : data_.examples) {
      // A name from the data is always a file's, and never a URL or standard input.
      const std::string path = example.path.starts_with('/') ? example.path : "./" + example.path;
      waiting.emplace(path, &example);
      sources.emplace_back(path);
    }
    Run run = pipeline.run(sources);
    Progress progress(sources.size());
    while (const std::optional<Result> result = run.next()) {
      progress.update(run, sources.size() - waiting.size());
      const auto example = waiting.find(result->source);
      if (result->frame > 0 || example == waiting.end()) continue;
      if (!result->segments.empty())
        fail("{} gives a class for each pixel, and no objects to measure", model);
      try {
        measured.scorer.add(*example->second, *result);
      } catch (const Error& error) {
        progress.erase();
        note(text("error: {}: {}", result->source, error.what()));
      }
      waiting.erase(example);
    }
    progress.update(run, sources.size());
    progress.erase();
    const int64_t lost = std::ssize(data_.examples) - measured.scorer.pictures();
    if (measured.scorer.pictures() == 0) fail("none of the {} pictures could be measured", lost);
    if (lost > 0)
      note(text("warning: {} of the {} pictures are left out of the figures", lost, data_.examples.size()));
    return measured;
  }

  Json as_json(const Measured& measured) const {
    Json json{{"model", measured.model}, {"pictures", measured.scorer.pictures()}};
    if (measured.precision) json["precision"] = name_of(*measured.precision);
    for (const evaluate::Figure& figure : measured.scorer.figures()) json[figure.key] = number(figure.value);
    Json& classes = json["classes"] = Json::object();
    for (const auto& [id, value] : measured.scorer.by_class())
      classes[data_.classes.at(id).empty() ? std::to_string(id) : data_.classes.at(id)] = value;
    return json;
  }

  std::string as_json(const std::vector<Measured>& all) const {
    Json json = as_json(all[0]);
    if (all.size() > 1) json["against"] = as_json(all[1]);
    if (all.size() > 1 && !data_.has_objects)
      json["agreement"] = number(all[0].scorer.agreement_with(all[1].scorer));
    return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  }

  static std::string as_text(const std::vector<Measured>& all) {
    const bool compares = all.size() > 1;
    std::vector<std::string> headings{text("{} pictures", all[0].scorer.pictures()), all[0].title()};
    if (compares) headings.insert(headings.end(), {all[1].title(), "difference"});
    profile::Table table(compares ? "lrrr" : "lr", headings);
    const std::vector<evaluate::Figure> own = all[0].scorer.figures(), others = all.back().scorer.figures();
    for (size_t index = 0; index < own.size(); ++index) {
      const std::optional<double> value = own[index].value,
                                  other = index < others.size() ? others[index].value : std::nullopt;
      std::vector<std::string> cells{own[index].heading, cell(value)};
      if (compares)
        cells.insert(cells.end(), {cell(other), value && other ? text("{:+.4f}", *value - *other) : "-"});
      table.add(cells);
    }
    const std::optional<double> agreement =
        compares ? all[0].scorer.agreement_with(all[1].scorer) : std::nullopt;
    return table.str() +
           (agreement ? text("Both choose the same class for {:.1f}% of the pictures.\n", 100 * *agreement)
                      : "");
  }

  std::string model_, data_path_, pictures_, other_;
  std::optional<Precision> other_precision_;
  bool json_ = false;
  PipelineOptions options_;
  evaluate::DataSet data_;
};

const Registration kEval("eval", "Measure a model's accuracy on labelled pictures", 75, make_command<Eval>);

}  // namespace
}  // namespace darter::cli
