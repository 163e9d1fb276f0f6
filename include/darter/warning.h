#pragma once

#include <functional>
#include <string>

#include "darter/error.h"

namespace darter {

/// Says where warnings about a device or a Session go. They are printed on standard error until this is
/// called. The handler runs on the thread that made the call which warns, and what it throws leaves that
/// call.
DARTER_API void set_warning_handler(std::function<void(const std::string& message)> handler);

}  // namespace darter
