#pragma once

#include <span>
#include <string>

#include "darter/pipeline.h"

namespace darter::serve {

// In Prometheus's text format. A video that has ended counts in the totals alone unless it has a name, or a
// long job would leave a series behind for each of its files.
std::string metrics_page(Summary summary);

constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

// The pieces of such a page. Names are given without their prefix "darter_".
std::string metric_heading(const char* name, const char* type, const char* help);
std::string metric(const char* name, const char* type, const char* help, int64_t value);
std::string latency_series(const char* name, const std::string& label, std::span<const int64_t> counts,
                           Seconds sum);
std::string label_value(const std::string& name);

// Of several runs, as if they were one. Runs that share batches have each counted them, so their sum has no
// stages, and -1 batches.
Summary combine(const std::vector<Summary>& summaries, bool share_batches);

}  // namespace darter::serve
