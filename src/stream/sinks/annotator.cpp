#include "stream/sinks/annotator.h"

namespace darter::stream {

Annotator::Annotator(const RunOptions& options, const std::vector<EntryPointer>& sources)
    : OutputFiles(options.annotate,
                  media::is_image_output(options.annotate) || media::is_video_output(options.annotate),
                  options.name, sources),
      outlines_(options.tracking) {}

void Annotator::write(const Item& item, Result& result) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<vision::Overlay>& overlay = overlays_[item.source->id];
  if (!overlay) overlay = std::make_shared<vision::Overlay>(outlines_);
  auto draw = [overlay, frame = item.frame, result] {
    Tensor canvas = vision::to_canvas(frame.picture);
    overlay->remember(result);
    overlay->draw(result, canvas);
    return canvas;
  };
  lock.unlock();
  write_picture(item, result.time, false, std::move(draw));
}

void Annotator::end_source(const Entry& source) {
  OutputFiles::end_source(source);
  const std::lock_guard lock(mutex_);
  overlays_.erase(source.id);
}

}  // namespace darter::stream
