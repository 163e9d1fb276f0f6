#include "media/video/nvdec.h"

#include <dlfcn.h>

#include "base/format.h"
#include "media/ffmpeg.h"

// FFmpeg's header wants only these two handles of cuda.h, and this module builds without the CUDA toolkit.
#define CUDA_VERSION 0
using CUcontext = struct CUctx_st*;
using CUstream = struct CUstream_st*;
extern "C" {
#include <libavutil/hwcontext.h>
#include <libavutil/hwcontext_cuda.h>
}

namespace darter::media {
namespace {

// Of the driver, which the runtime has loaded. Gives its status.
template <class... Arguments>
int call_driver(const char* name, Arguments... arguments) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver) fail("the NVIDIA driver is not loaded");
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  const int status = function ? function(arguments...) : -1;
  dlclose(driver);
  return status;
}

CUcontext context_of(CUstream stream) {
  CUcontext context = nullptr;
  const int status = call_driver("cuStreamGetCtx", stream, &context);
  if (status != 0) fail("cuStreamGetCtx gave error {}", status);
  return context;
}

}  // namespace

size_t memory_of_gpu(int ordinal) {
  int device = 0;
  size_t bytes = 0;
  if (call_driver("cuDeviceGet", &device, ordinal) == 0) call_driver("cuDeviceTotalMem_v2", &bytes, device);
  return bytes;
}

NvdecDevice open_nvdec(void* cuda_stream) {
  start_ffmpeg();
  // FFmpeg would miss it only when a decoder starts, and then go on with a single CPU thread. It stays
  // loaded.
  if (!dlopen("libnvcuvid.so.1", RTLD_LAZY)) {
    fail("libnvcuvid.so.1 is missing; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility,video");
  }
  // av_hwdevice_ctx_create would refuse a primary context that is already active with the runtime's flags.
  Owned<AVBufferRef> device(av_hwdevice_ctx_alloc(AV_HWDEVICE_TYPE_CUDA));
  if (!device) fail("this FFmpeg was built without NVDEC");
  auto& cuda = *static_cast<AVCUDADeviceContext*>(reinterpret_cast<AVHWDeviceContext*>(device->data)->hwctx);
  cuda.stream = static_cast<CUstream>(cuda_stream);
  cuda.cuda_ctx = context_of(cuda.stream);
  if (const int status = av_hwdevice_ctx_init(device.get()); status < 0) fail("{}", explain(status));
  return device;
}

}  // namespace darter::media
