#pragma once

#include <memory>

struct AVBufferRef;

namespace darter::media {

// FFmpeg's handle on a GPU's video decoders.
using NvdecDevice = std::shared_ptr<AVBufferRef>;

// The frames of one decoder that may be alive at once. NVDEC has 32 surfaces, and the stream's own references
// take up to 23 of them.
constexpr int kNvdecFramesHeld = 8;

// Decodes in the context that owns `cuda_stream`, so that kernels read the frames where they lie. A frame is
// complete once that stream has reached the point at which the frame was received.
NvdecDevice open_nvdec(void* cuda_stream);

// All the memory of a GPU that is in use, or zero if the driver does not say.
size_t memory_of_gpu(int ordinal);

}  // namespace darter::media
