#pragma once

#include <string>

#include "darter/pipeline.h"

namespace darter::serve {

// In Prometheus's text format. A video that has ended counts in the totals alone, or a long job would leave a
// series behind for each of its files.
std::string metrics_page(Summary summary);

}  // namespace darter::serve
