#include "stream/sinks/annotator.h"

namespace darter::stream {

Annotator::Annotator(const RunOptions& options, const std::vector<EntryPointer>& sources, Workshop workshop)
    : OutputFiles(options.annotate,
                  media::is_image_output(options.annotate) || media::is_video_output(options.annotate),
                  options.name, sources, workshop),
      outlines_(options.tracking) {}

void Annotator::write(const Item& item, Result& result) {
  struct Subject {
    vision::Overlay overlay;
    media::Frame frame;
    Result result;
  };
  std::unique_lock lock(mutex_);
  vision::Overlay& overlay = overlays_.try_emplace(item.source->id, outlines_).first->second;
  lock.unlock();
  overlay.remember(result);
  const auto subject = std::make_shared<const Subject>(Subject{overlay, item.frame, result});
  const auto make = [subject] {
    Tensor canvas = vision::to_canvas(subject->frame.picture);
    subject->overlay.draw(subject->result, canvas);
    return canvas;
  };
  const auto load = [subject](media::VideoEncoder& encoder) {
    const std::optional<Picture> canvas = encoder.load_as_it_is(subject->frame.picture);
    if (canvas) subject->overlay.draw(subject->result, *canvas);
    return canvas.has_value();
  };
  write_picture(item, result.time, false, {result.width, result.height, make, load});
}

void Annotator::end_source(const Entry& source) {
  OutputFiles::end_source(source);
  const std::lock_guard lock(mutex_);
  overlays_.erase(source.id);
}

}  // namespace darter::stream
