#pragma once

#include "cuda/choice/choose.h"

namespace darter::cuda {

// The time of a whole plan, from each step's launch, bytes and products alone. It is far rougher than the
// families' own estimates, but every step has one, so it can compare two plans of one model.
double rough_microseconds(const Card& card, const ChosenPlan& plan);

}  // namespace darter::cuda
