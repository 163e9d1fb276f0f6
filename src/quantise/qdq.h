#pragma once

#include "quantise/editor.h"
#include "quantise/rounding.h"

namespace darter::quantise {

// Puts QuantizeLinear and DequantizeLinear before each layer that is `chosen`.
void insert_qdq(Editor& editor, const Network& network, const Rounding& rounding,
                const std::vector<bool>& chosen);

}  // namespace darter::quantise
