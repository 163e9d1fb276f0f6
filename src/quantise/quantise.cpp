#include "quantise/quantise.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quantise/qdq.h"

namespace darter::quantise {
namespace {

// Each group of neighbouring layers costs a trial, on this many frames.
constexpr size_t kMostGroups = 32, kTrialFrames = 6;

onnx::Model parse(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return onnx::Model::parse(std::as_bytes(std::span(*owner)), owner);
}

class Search {
 public:
  Search(const Request& request, const onnx::Model& model, const Network& network)
      : request_(request),
        model_(model),
        network_(network),
        groups_(std::min(network.layers().size(), kMostGroups)) {
    size_t done = 0;
    const auto count = [&] { request.progress("calibrating", ++done, request.frames.size()); };
    rounding_ = choose_rounding(network, calibrate(model, network, request.options, request.frames, count));
  }

  Outcome run() const {
    std::vector<size_t> order(groups_);
    std::iota(order.begin(), order.end(), 0);
    Outcome best = attempt(order);
    if (best.agreement >= request_.least_agreement) return best;
    const std::vector<double> harm = harm_of_groups();
    std::ranges::stable_sort(order, {}, [&](size_t group) { return harm[group]; });
    // As many of the most harmless groups as still agree.
    best = {.agreement = best.agreement, .candidates = best.candidates};
    for (size_t good = 0, bad = groups_; bad - good > 1;) {
      const size_t count = (good + bad + 1) / 2;
      Outcome outcome = attempt(std::span(order).first(count));
      const bool agrees = outcome.agreement >= request_.least_agreement;
      (agrees ? good : bad) = count;
      if (agrees) best = std::move(outcome);
    }
    return best;
  }

 private:
  std::vector<bool> layers_in(std::span<const size_t> groups) const {
    std::vector<bool> chosen(network_.layers().size());
    for (size_t i = 0; i < chosen.size(); ++i)
      chosen[i] = std::ranges::count(groups, i * groups_ / chosen.size()) > 0;
    return chosen;
  }

  std::string file_with(const std::vector<bool>& chosen) const {
    Editor editor(model_.bytes(), network_.file());
    insert_qdq(editor, network_, rounding_, chosen);
    return editor.write(request_.metadata);
  }

  Outcome attempt(std::span<const size_t> groups) const {
    const std::vector<bool> chosen = layers_in(groups);
    Outcome outcome{.bytes = file_with(chosen), .candidates = chosen.size()};
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (!chosen[i]) outcome.in_float.push_back(network_.layers()[i].node->label);
    }
    request_.progress("comparing, with layers in 8 bits", chosen.size() - outcome.in_float.size(),
                      chosen.size());
    outcome.agreement = request_.agreement(outcome.bytes);
    return outcome;
  }

  // The error that each group alone adds to the outputs, for each of its layers.
  std::vector<double> harm_of_groups() const {
    Options exact = request_.options;
    exact.precision = Precision::f32;
    const auto frames = std::span(request_.frames).first(std::min(request_.frames.size(), kTrialFrames));
    const auto expected = outputs_for(model_, exact, frames);
    std::vector<double> harm;
    for (size_t group = 0; group < groups_; ++group) {
      const std::vector<bool> chosen = layers_in({&group, 1});
      const auto layers = static_cast<double>(std::ranges::count(chosen, true));
      harm.push_back(squared_error(outputs_for(parse(file_with(chosen)), exact, frames), expected) / layers);
      request_.progress("finding the layers that harm most", group + 1, groups_);
    }
    return harm;
  }

  const Request& request_;
  const onnx::Model& model_;
  const Network& network_;
  size_t groups_;
  Rounding rounding_;
};

}  // namespace

Outcome quantise(const Request& request) {
  const onnx::Model model = onnx::Model::open(request.path);
  const Network network(model.file(), request.format);
  return network.layers().empty() ? Outcome{} : Search(request, model, network).run();
}

}  // namespace darter::quantise
