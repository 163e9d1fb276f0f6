#include "options/options.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/format.h"
#include "base/parse.h"
#include "base/tasks.h"

namespace darter::options {
namespace {

using Text = const std::string&;

// The task checks the ranges, and explains them better.
constexpr int kAnyNumber = 1'000'000'000;

float parse_float(const std::string& value) {
  return static_cast<float>(parse_number(value, -kAnyNumber, kAnyNumber));
}

std::array<float, 3> parse_colours(const std::string& value) {
  const std::vector<std::string> parts = split(value, ',');
  if (parts.size() != 1 && parts.size() != 3) fail("'{}' is not R,G,B, as in 0.485,0.456,0.406", value);
  return {parse_float(parts.front()), parse_float(parts[parts.size() / 2]), parse_float(parts.back())};
}

std::array<int, 2> parse_size(const std::string& value) {
  const std::vector<std::string> parts = split(value, 'x');
  if (parts.size() != 1 && parts.size() != 2) fail("'{}' is not WxH, as in 640x480", value);
  return {static_cast<int>(parse_integer(parts.front(), 1, kAnyNumber)),
          static_cast<int>(parse_integer(parts.back(), 1, kAnyNumber))};
}

// Milliseconds, unless it ends in a unit.
Seconds parse_latency(std::string value) {
  constexpr double kHour = 3600;
  const bool in_seconds = value.ends_with('s') && !value.ends_with("ms");
  if (value.ends_with('s')) value.resize(value.size() - (in_seconds ? 1 : 2));
  return Seconds(in_seconds ? parse_number(value, 0, kHour) : parse_number(value, 0, kHour * 1000) / 1000);
}

std::array<double, 2> parse_range(const std::string& value) {
  constexpr double kAnySample = 1e30;
  const std::vector<std::string> parts = split(value, ',');
  if (parts.size() != 2) fail("'{}' is neither auto nor LOW,HIGH, as in 0,4095", value);
  return {parse_number(parts[0], -kAnySample, kAnySample), parse_number(parts[1], -kAnySample, kAnySample)};
}

std::array<uint8_t, 3> parse_background(const std::string& value) {
  if (value == "white") return {255, 255, 255};
  if (value == "black") return {};
  std::array<uint8_t, 3> colour{};
  const std::vector<std::string> parts = split(value, ',');
  const bool hexadecimal = value.size() == 7 && value[0] == '#' &&
                           value.find_first_not_of("0123456789abcdefABCDEF", 1) == std::string::npos;
  if (!hexadecimal && parts.size() != 3)
    fail("'{}' is not white, black, #RRGGBB or R,G,B from 0 to 255", value);
  for (size_t i = 0; i < colour.size(); ++i) {
    colour[i] =
        hexadecimal ? std::stoi(value.substr(1 + 2 * i, 2), nullptr, 16) : parse_integer(parts[i], 0, 255);
  }
  return colour;
}

Outline parse_outline(const std::string& value) {
  const size_t equals = value.rfind('=');
  const std::vector<std::string> numbers = split(value.substr(equals + 1), ',');
  if (equals == std::string::npos || equals == 0 || numbers.size() % 2 != 0)
    fail("'{}' is not NAME=X1,Y1,X2,Y2,..., as in door=100,400,700,400", value);
  Outline outline{value.substr(0, equals)};
  for (size_t i = 0; i < numbers.size(); i += 2) {
    outline.points.push_back({parse_number(numbers[i], -kAnyNumber, kAnyNumber),
                              parse_number(numbers[i + 1], -kAnyNumber, kAnyNumber)});
  }
  return outline;
}

// The names are in the order of the enumeration.
template <class Enum, class Field>
Option choice(std::string name, const std::vector<std::string>& names, std::string help, Field& field) {
  std::string listed;
  for (Text each : names) listed += (listed.empty() ? "" : "|") + each;
  const auto store = [names, &field](Text value) {
    field = static_cast<Enum>(std::find(names.begin(), names.end(), value) - names.begin());
  };
  return {std::move(name), listed, std::move(help), store, names};
}

template <class Field>
Option on_or_off(std::string name, std::string help, Field& field) {
  return {std::move(name),
          "",
          std::move(help),
          [&field](Text value) { field = value == "true"; },
          {"true", "false"}};
}

Option plain(std::string name, std::string value_name, std::string help, std::string& field) {
  return {std::move(name), std::move(value_name), std::move(help), [&field](Text value) { field = value; }};
}

int parse_count(Text value, int least, int most) {
  return static_cast<int>(parse_integer(value, least, most));
}

// Seconds, or minutes and seconds or hours, minutes and seconds between colons.
Seconds parse_time(Text value) {
  const std::vector<std::string> parts = split(value, ':');
  if (parts.empty() || parts.size() > 3) fail("'{}' is neither seconds nor [HH:]MM:SS", value);
  double seconds = 0;
  for (Text part : parts) seconds = 60 * seconds + parse_number(part, 0, kAnyNumber);
  return Seconds(seconds);
}

Option option_named(const std::string& name, SecondModel& model) {
  Table table = table_of(model);
  for (Option& option : table_of(model.options.task)) table.push_back(std::move(option));
  return *std::ranges::find(table, name, &Option::name);
}

// An option of the latest second model, or of the first if none has been named yet.
Option for_second_model(const std::string& name, std::string help, PipelineOptions& options) {
  SecondModel sample;
  const Option own = option_named(name, sample);
  const auto store = [name, &options](Text value) {
    option_named(name, options.then.empty() ? options.then.emplace_back() : options.then.back()).store(value);
  };
  return {"then_" + name, own.value_name, std::move(help), store, own.choices, true};
}

}  // namespace

void Option::set(const std::string& value) const {
  if (!choices.empty() && std::count(choices.begin(), choices.end(), value) == 0) {
    fail("'{}' is not one of {}", value, value_name.empty() ? "true|false" : value_name);
  }
  store(value);
}

Table table_of(Options& options) {
  return {
      plain("device", "auto|cpu|cuda[:N]", "Where the model runs (default: the first GPU, if there is one)",
            options.device),
      choice<Precision>(
          "precision", {kPrecisionNames.begin(), kPrecisionNames.end()},
          "Number format of convolutions and matrix multiplications (default: f16 on a GPU, f32 on a CPU)",
          options.precision),
      {"threads", "N", "Number of CPU threads (default: one for each core)",
       [&](Text value) { options.threads = parse_count(value, 0, 1024); }},
      on_or_off("pin_threads", "Pin each CPU thread to one core", options.pin_threads),
      {"keep_f32",
       "NODE",
       "Compute this node of the model in f32; may be repeated",
       [&](Text value) { options.keep_f32.push_back(value); },
       {},
       true},
      {"output",
       "NAME",
       "End the model at this tensor, in place of its own outputs; may be repeated",
       [&](Text value) { options.outputs.push_back(value); },
       {},
       true},
  };
}

Table table_of(TaskOptions& options) {
  return {
      choice<TaskKind>("task", {kTaskNames.begin(), kTaskNames.end()},
                       "The model's task (default: from its metadata and outputs)", options.task),
      choice<ResizeMode>("resize", {"stretch", "crop", "letterbox"},
                         "How a picture is resized to the model's input", options.resize),
      {"size", "WxH|auto", "Input size, for a model with a dynamic shape; auto takes the smallest letterbox",
       [&](Text value) {
         options.auto_size = value == "auto";
         options.size = options.auto_size ? std::nullopt : std::optional(parse_size(value));
       }},
      {"tile", "WxH", "Also look for objects in overlapping tiles of this many pixels",
       [&](Text value) { options.tile = parse_size(value); }},
      {"mean", "R,G,B", "Mean to subtract from the pixels, on a 0..1 scale",
       [&](Text value) { options.mean = parse_colours(value); }},
      {"std", "R,G,B", "Standard deviation to divide the pixels by, on a 0..1 scale",
       [&](Text value) { options.std = parse_colours(value); }},
      on_or_off("bgr", "Give the model its channels in BGR order", options.bgr),
      plain("labels", "FILE", "Class names, one on each line", options.labels),
      plain("layout", "NAME", "A detector's output layout, such as yolov8, if Darter cannot tell it",
            options.layout),
      {"min_score", "X", "Confidence threshold", [&](Text value) { options.min_score = parse_float(value); }},
      {"iou", "X", "IoU threshold of non-maximum suppression",
       [&](Text value) { options.iou = parse_float(value); }},
      {"top_k", "N", "Maximum number of results for a frame (default: 5 classes or 300 boxes)",
       [&](Text value) { options.top_k = parse_count(value, 1, kAnyNumber); }},
      {"classes", "A,B,...", "Keep only the detections with these labels or ids",
       [&](Text value) { options.classes = split(value, ','); }},
  };
}

Table table_of(PipelineOptions& options) {
  Table table = table_of(options.engine);
  for (Option& option : table_of(options.task)) table.push_back(std::move(option));
  table.insert(
      table.end(),
      {
          choice<Decoder>(
              "decoder", {"auto", "cpu", "nvdec"},
              "Decoder of videos and JPEGs (default: the GPU, and the CPU for what it cannot decode)",
              options.decoder),
          {"batch", "N", "Maximum batch size (default: 32 on a GPU, 1 on a CPU)",
           [&](Text value) { options.batch = parse_count(value, 1, 1024); }},
          {"max_latency", "MS", "Latency budget: a batch starts before it is full to meet it (default: 10)",
           [&](Text value) { options.max_latency = parse_latency(value); }},
          {"then",
           "MODEL",
           "Run a second model on the region of each detection; may be repeated",
           [&](Text value) {
             if (options.then.empty() || !options.then.back().path.empty()) options.then.emplace_back();
             options.then.back().path = value;
           },
           {},
           true},
          for_second_model("task", "The task of the --then before it", options),
          for_second_model("labels", "Its class names, or its alphabet", options),
          for_second_model("resize", "How a region is resized to its input", options),
          for_second_model("only", "Run it only on the detections with these labels or ids", options),
          for_second_model("every", "Run it only on tracks, and on each once in this time", options),
      });
  return table;
}

Table table_of(SecondModel& model) {
  return {
      {"only", "A,B,...", "Run only on the detections with these labels or ids",
       [&](Text value) { model.only = split(value, ','); }},
      {"every", "SECONDS", "Run only on tracks, and on each once in this time",
       [&](Text value) { model.every = Seconds(parse_number(value, 0, kAnyNumber)); }},
  };
}

Table overrides_of(RunOptions& options) {
  return {
      {"min_score", "X", "Confidence threshold", [&](Text value) { options.min_score = parse_float(value); }},
      {"top_k", "N", "Maximum number of results for a frame",
       [&](Text value) { options.top_k = parse_count(value, 1, kAnyNumber); }},
      {"classes", "A,B,...", "Keep only the detections with these labels or ids",
       [&](Text value) { options.classes = split(value, ','); }},
  };
}

Table table_of(TrackingOptions& options) {
  return {
      {"line",
       "NAME=X1,Y1,X2,Y2",
       "Count the tracks that cross this line; may be repeated",
       [&](Text value) { options.lines.push_back(parse_outline(value)); },
       {},
       true},
      {"zone",
       "NAME=X1,Y1,...",
       "Report the tracks that enter and leave this polygon; may be repeated",
       [&](Text value) { options.zones.push_back(parse_outline(value)); },
       {},
       true},
  };
}

Table table_of(RunOptions& options) {
  const auto set_range = [&](Text value) {
    options.auto_range = value == "auto";
    options.range = options.auto_range ? std::nullopt : std::optional(parse_range(value));
  };
  Table table{
      {"fps", "RATE", "Process at most this many frames for each second of video",
       [&](Text value) { options.fps = parse_number(value, 1e-6, 1e6); }},
      {"start", "TIME", "Skip a video's frames before this time, in seconds or as [HH:]MM:SS",
       [&](Text value) { options.start = parse_time(value); }},
      {"end", "TIME", "Stop each video or stream at this time",
       [&](Text value) {
         options.end = parse_time(value);
         if (options.end.count() == 0) fail("it must be more than 0");
       }},
      on_or_off("keyframes", "Process only a video's keyframes", options.keyframes),
      {"range", "LOW,HIGH|auto", "Sample values for black and white, as for thermal or 12-bit data",
       set_range},
      {"background", "COLOUR", "Colour behind transparent pixels: white, black, #RRGGBB or R,G,B",
       [&](Text value) { options.background = parse_background(value); }},
      {"timeout", "SECONDS", "A camera or server that is silent this long is down (default: 5)",
       [&](Text value) { options.timeout = Seconds(parse_number(value, 0.01, 3600)); }},
      on_or_off("tls_verify", "Refuse a server whose TLS certificate is not trusted", options.tls_verify),
      plain("ca_file", "FILE", "Trust these PEM certificates; implies --tls-verify", options.ca_file),
      plain("annotate", "PATH",
            "Write copies with the results drawn in: a folder, or a .jpg, .png or .mp4 file",
            options.annotate),
      plain("output_dir", "FOLDER",
            "Where the tasks depth and image write their files (default: darter-output)", options.output_dir),
      plain("name", "NAME", "Add this name to each result", options.name),
      plain("trace", "FILE", "Write a timeline that Perfetto opens", options.trace),
      on_or_off("track", "Follow objects from frame to frame, and give each an id", options.tracking.track),
  };
  for (Option& option : table_of(options.tracking)) table.push_back(std::move(option));
  return table;
}

}  // namespace darter::options
