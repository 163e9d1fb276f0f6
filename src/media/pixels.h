// From FFmpeg's frames to Pictures.
#pragma once

#include "media/ffmpeg.h"
#include "media/rendering.h"

namespace darter::media {

// Whether a Picture can describe this format as it lies.
bool is_picture_format(AVPixelFormat format);

// Gives a frame, whose format is set, one block from the pool for all its planes. With a `user` it is a clean
// one.
void allocate_planes(AVFrame& frame, int width, int height, const BufferPool& pool, uint64_t user = 0);

// Whether a frame in host memory can go to the device as it is, in one copy.
bool is_single_block(const AVFrame& frame);

// A copy in the pool, converted to the nearest format that a Picture can describe. Alpha is left out.
Owned<AVFrame> repack(const AVFrame& frame, const BufferPool& pool, Owned<SwsContext>& converter);

// Of a frame on the device, into a pool of the device's memory. The copy is queued on NVDEC's stream.
Owned<AVFrame> copy_on_device(const AVFrame& frame, const BufferPool& pool);

bool has_alpha(const AVFrame& frame);
// As 8-bit RGB with alpha.
Raster to_raster(const AVFrame& frame, Owned<SwsContext>& converter);

// The format of the samples, also for a frame on the device.
AVPixelFormat sample_format(const AVFrame& frame);

// The planes and colours of a frame, but not how it is displayed.
Picture describe(const AVFrame& frame);

}  // namespace darter::media
