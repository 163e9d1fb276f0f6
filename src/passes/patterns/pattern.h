// Patterns of single-link Maps, written as formulas.
#pragma once

#include <array>

#include "passes/rewriter.h"

namespace darter::passes {

struct Pattern {
  enum class Kind : uint8_t { x, number, parameter, call, product, mean, either };
  Kind kind = Kind::x;
  std::vector<Pattern> parts;
  ir::Fn fn = ir::Fn::identity;
  // A number, a product's coefficient or a call's a and b. Where they are left out, they are captured.
  std::optional<std::array<float, 2>> numbers;
};

namespace pattern {

// Any value, but the same one wherever it appears.
Pattern x();
// A constant that is filled with this number, or with any.
Pattern number(float value);
Pattern parameter();
// Sums match either way round.
Pattern call(ir::Fn fn, std::vector<Pattern> operands);
Pattern call(ir::Fn fn, Pattern operand, float a, float b);
// The factors, in any order and grouping, times numbers that come to `coefficient`, or to anything.
Pattern product(float coefficient, std::vector<Pattern> factors);
Pattern any_multiple(std::vector<Pattern> factors);
Pattern mean(Pattern operand);
Pattern either(std::vector<Pattern> choices);

}  // namespace pattern

struct Match {
  ValueId x = -1;
  float a = 0, b = 0;                // The captured numbers.
  const ir::Reduce* mean = nullptr;  // The axes of the pattern's mean.
  // Empty for a true match. Otherwise the formula has the right form, and this says which number is wrong.
  std::string objection;
};

// Matches only where the node's output has the shape of x, which is a float.
std::optional<Match> match(Rewriter& graph, const Pattern& pattern, const Node& node);

}  // namespace darter::passes
