// Usage: bench_costs_fit TIMES [RATES.h]
//
// Says how much slower the cost models' choices are than the best variants in a table of bench_costs_measure.
// Given the header of the constants, it first fits them and rewrites it. It needs no GPU.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <regex>

#include "base/file.h"
#include "base/format.h"
#include "layers.h"

namespace darter::costs {
namespace {

using Values = std::array<double, sizeof(cuda::Rates) / sizeof(double)>;

struct Sample {
  Layer layer;
  std::unique_ptr<const plan::Layout> layout;
  std::map<std::string, double> times;  // By variant.
};

std::vector<Sample> read_samples(const std::string& path) {
  std::map<int, std::map<std::string, double>> table;
  std::ifstream file(path);
  int number = 0;
  for (std::string variant; file >> number >> variant;) file >> table[number][variant];
  if (table.empty()) fail("{} holds no times", path);
  std::vector<Sample> samples;
  for (auto& [key, times] : table) {
    const Layer layer(key);
    samples.push_back({layer, cuda::lay_out_for(layer.adapt({}), layer.graph(1)), std::move(times)});
  }
  return samples;
}

struct Outcome {
  double estimate, time;
};

std::vector<Outcome> outcomes_of(const Sample& sample, const Values& values) {
  const cuda::Card card = sample.layer.adapt({.rates = std::bit_cast<cuda::Rates>(values)});
  std::vector<Outcome> outcomes;
  for (const cuda::Candidate& candidate : sample.layer.candidates(card, *sample.layout)) {
    const auto time = sample.times.find(variant_of(candidate));
    if (time != sample.times.end()) outcomes.push_back({candidate.microseconds, time->second});
  }
  return outcomes;
}

// The time that the choice loses, made smooth by letting near ties share the choice. The error of the good
// variants' estimates counts too, since the estimates of different kernels are compared.
double loss_of(const std::vector<Outcome>& outcomes) {
  constexpr double kTie = 0.02, kErrorWeight = 0.5;
  const double lowest = std::ranges::min(outcomes, {}, &Outcome::estimate).estimate;
  const double best = std::ranges::min(outcomes, {}, &Outcome::time).time;
  double shares = 0, lost = 0, weights = 0, error = 0;
  for (const auto [estimate, time] : outcomes) {
    const double share = std::pow(lowest / estimate, 1 / kTie), weight = std::pow(best / time, 4);
    shares += share;
    lost += share * std::log(time / best);
    weights += weight;
    error += weight * std::pow(std::log(estimate / time), 2);
  }
  return lost / shares + kErrorWeight * error / weights;
}

// Tries each constant up and down in turn, by ever smaller factors.
void fit(const std::vector<Sample>& samples, Group group, Values& values) {
  const auto loss = [&](const Values& tried) {
    double sum = 0;
    for (const Sample& sample : samples) {
      if (sample.layer.group() == group && !sample.layer.held_out())
        sum += loss_of(outcomes_of(sample, tried));
    }
    return sum;
  };
  double least = loss(values);
  std::vector<size_t> constants;
  for (size_t index = 0; index < values.size(); ++index) {
    Values tried = values;
    tried[index] *= 2;
    if (loss(tried) != least) constants.push_back(index);
  }
  // A move must gain this much, or constants that hardly matter would wander after the noise.
  constexpr double kLeastGain = 0.001;
  for (const double factor : {1.5, 1.5, 1.2, 1.2, 1.2, 1.08, 1.08, 1.08, 1.03, 1.03}) {
    for (const size_t index : constants) {
      for (const double step : {factor, 1 / factor}) {
        Values tried = values;
        tried[index] *= step;
        const double result = loss(tried);
        if (result >= least * (1 - kLeastGain)) continue;
        least = result;
        values = tried;
        break;
      }
    }
  }
}

void report(const std::vector<Sample>& samples, const Values& values) {
  std::puts(
      "| Kernels | Layers | Count | Slower than the best: mean | 90th percentile | Worst "
      "|\n|---|---|--:|--:|--:|--:|");
  for (size_t group = 0; group < kGroupNames.size(); ++group) {
    for (const bool held_out : {false, true}) {
      std::vector<double> losses;
      double sum = 0;
      for (const Sample& sample : samples) {
        if (sample.layer.group() != static_cast<Group>(group) || sample.layer.held_out() != held_out)
          continue;
        const std::vector<Outcome> outcomes = outcomes_of(sample, values);
        const double chosen = std::ranges::min(outcomes, {}, &Outcome::estimate).time;
        sum += losses.emplace_back(100 * (chosen / std::ranges::min(outcomes, {}, &Outcome::time).time - 1));
      }
      if (losses.empty()) continue;
      std::ranges::sort(losses);
      std::printf("| %s | %s | %zu | %.1f%% | %.1f%% | %.1f%% |\n", kGroupNames[group],
                  held_out ? "held out" : "fitted", losses.size(), sum / static_cast<double>(losses.size()),
                  losses[losses.size() * 9 / 10], losses.back());
    }
  }
}

void rewrite(const std::string& path, const Values& values) {
  const std::regex constant(R"((double \w+ = )[^;]+)");
  std::string rest = read_file(path, 1 << 20), rewritten;
  for (const double value : values) {
    std::smatch match;
    if (!std::regex_search(rest, match, constant))
      fail("{} is not the header that this was built with", path);
    rewritten += text("{}{}{:.3g}", match.prefix().str(), match.str(1), value);
    rest = match.suffix();
  }
  write_file(path, {rewritten, rest});
}

}  // namespace
}  // namespace darter::costs

int main(int count, char** arguments) try {
  using namespace darter::costs;
  if (count < 2) darter::fail("usage: bench_costs_fit TIMES [RATES.h]");
  const std::vector<Sample> samples = read_samples(arguments[1]);
  auto values = std::bit_cast<Values>(darter::cuda::Rates{});
  if (count > 2) {
    for (size_t group = 0; group < kGroupNames.size(); ++group)
      fit(samples, static_cast<Group>(group), values);
    rewrite(arguments[2], values);
  }
  report(samples, values);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
