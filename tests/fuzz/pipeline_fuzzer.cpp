// Reads a pipeline file.
#include "config/pipeline_file.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    darter::config::parse_pipeline_file({reinterpret_cast<const char*>(data), size}, {});
  } catch (const darter::Error&) {
    // Refusing is a right answer.
  }
  return 0;
}
