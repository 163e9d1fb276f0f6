#include "ir/integer_sums.h"

#include <numeric>

namespace darter::ir {

Array starting_sums(const Array& weights, int x_zero) {
  const Array dense = weights.dense();
  const int64_t filters = weights.shape()[0], depth = weights.size() / filters;
  const Array sums(DType::i32, {filters});
  const int8_t* filter = dense.values<const int8_t>().data();
  for (int32_t& sum : sums.values<int32_t>()) {
    sum = -x_zero * std::accumulate(filter, filter + depth, 0);
    filter += depth;
  }
  return sums;
}

}  // namespace darter::ir
