#pragma once

#include "config/stream_entry.h"

namespace darter::serve {

// A stream's entry from the API, fit to be read. It may name a network stream, or a file under one of the
// `media_folders`, which are canonical; it may name no other path. Anything else throws a Refusal.
//
// What `current` already has stays allowed, and its source may come back with the password starred out.
config::Node vetted(config::Node entry, const std::vector<std::string>& media_folders,
                    const config::StreamEntry* current);

}  // namespace darter::serve
