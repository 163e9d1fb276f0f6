#include "stream/pictures.h"

#include <cstring>

#include "base/format.h"
#include "media/stills/still.h"

namespace darter::stream {
namespace {

// The copy puts the pixels in pinned memory, and frees the batch from the caller's.
media::Frame copy_image(const Image& image, const media::BufferPool& pool) {
  media::BlankFrame blank = media::make_rgb_frame(image.width, image.height, pool);
  const size_t row_bytes = size_t{3} * image.width;
  const size_t pitch = image.row_bytes == 0 ? row_bytes : image.row_bytes;
  if (!image.pixels) fail("the image has no pixels");
  if (pitch < row_bytes) fail("rows of {} bytes cannot hold {} pixels", pitch, image.width);
  for (size_t y = 0; y < image.height; ++y) {
    uint8_t* row = blank.pixels + y * row_bytes;
    std::memcpy(row, image.pixels + y * pitch, row_bytes);
    if (image.order == ChannelOrder::rgb) continue;
    for (size_t x = 0; x < row_bytes; x += 3) std::swap(row[x], row[x + 2]);
  }
  return std::move(blank.frame);
}

}  // namespace

void decode_pictures(const FeedContext& context, const EntryPointer& source, std::string_view file,
                     const std::function<void(Item)>& take) {
  RunState& run = *context.run;
  const Decoding decoding(run.meter);
  const media::PixelLimit limit(run.options.max_pixels);
  const media::Rendering& rendering = context.decoding.rendering;
  Chooser chooser(run.options, -1);
  int64_t number = 0;
  auto start = Clock::now();
  const auto take_still = [&](media::Still still) {
    run.meter.add_time(Stage::decode, start, Clock::now() - start, 1);
    if (source->stopped) fail("it was stopped");
    if (!still.warning.empty()) run.notify({source->location.name, still.warning});
    Item item{std::move(still.frame), source, number++,
              still.animated ? Item::Kind::recorded : Item::Kind::picture};
    if (!still.animated || chooser.wants(item.number, item.frame.time, true)) take(std::move(item));
    start = Clock::now();
  };
  const std::optional<Image>& image = source->image;
  if (image && image->encoded_bytes == 0) {
    media::Frame frame = copy_image(*image, context.pool);
    media::apply_range(frame.picture, rendering);
    return take_still({std::move(frame)});
  }
  if (image) file = {reinterpret_cast<const char*>(image->pixels), image->encoded_bytes};
  media::decode_stills(file, rendering, context.pool, take_still);
}

size_t Pictures::draw_ticket() {
  const std::lock_guard lock(mutex_);
  return drawn_++;
}

void Pictures::feed(size_t ticket, const EntryPointer& source, std::string_view file) {
  RunState& run = *context_.run;
  wait_for_turn(ticket - std::min(ticket, cores_));
  // Each item waits for the next, so that the last is known to be that.
  std::optional<Item> held;
  try {
    const auto take = [&](Item item) {
      if (held) push(ticket, std::move(*held));
      held = std::move(item);
    };
    if (!source->stopped) decode_pictures(context_, source, file, take);
  } catch (const std::exception& error) {
    run.fail_source(*source, error.what());
  }
  if (held) {
    held->ends_source = true;
    if (held->number == 0) held->kind = Item::Kind::picture;
    push(ticket, std::move(*held));
  }
  run.end_source(*source, held.has_value());
  give_up(ticket);
}

void Pictures::push(size_t ticket, Item item) {
  wait_for_turn(ticket);
  if (!channel_) channel_ = context_.scheduler.open(context_.client);
  context_.run->meter.count_waiting(1);
  context_.scheduler.push(*channel_, std::move(item));
}

void Pictures::wait_for_turn(size_t ticket) {
  std::unique_lock lock(mutex_);
  turn_passed_.wait(lock, [&] { return turn_ >= ticket; });
}

void Pictures::give_up(size_t ticket) {
  std::unique_lock lock(mutex_);
  done_.insert(ticket);
  while (done_.erase(turn_) > 0) ++turn_;
  turn_passed_.notify_all();
  // An open channel would make every batch wait for its next picture.
  const std::shared_ptr<Channel> finished = turn_ == drawn_ ? std::move(channel_) : nullptr;
  lock.unlock();
  if (finished) context_.scheduler.close(*finished);
}

}  // namespace darter::stream
