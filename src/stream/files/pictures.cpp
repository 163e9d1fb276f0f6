#include "stream/files/pictures.h"

#include <algorithm>
#include <cstring>
#include <utility>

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

// Only what can be read again, in case the device refuses it.
std::optional<media::CodedJpeg> prepare(const FeedContext& context, const Entry& source,
                                        std::string_view file) {
  if (source.image) {
    file = {reinterpret_cast<const char*>(source.image->pixels), source.image->encoded_bytes};
  } else if (source.location.kind != media::Location::Kind::file) {
    return std::nullopt;
  }
  Meter& meter = context.run->meter;
  const Decoding decoding(meter);
  const media::PixelLimit limit(context.run->options.max_pixels);
  const auto start = Clock::now();
  std::optional<media::CodedJpeg> coded = media::prepare_jpeg(file, context.decoding.rendering, context.pool);
  if (coded) meter.add_time(Stage::decode, start, Clock::now() - start, 0);
  return coded;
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

std::vector<Item> decode_pages(const FeedContext& context, const EntryPointer& source) {
  constexpr int64_t kMostPages = 100;
  const int64_t most_pixels = context.run->options.max_pixels;
  std::vector<Item> items;
  int64_t pixels = 0;
  decode_pictures(context, source, {}, [&](Item item) {
    pixels += int64_t{item.frame.picture.display_width} * item.frame.picture.display_height;
    if (most_pixels > 0 && (pixels > most_pixels || item.number >= kMostPages))
      fail("its pages are beyond the limit of {}, or of {} pixels in all", kMostPages, most_pixels);
    items.push_back(std::move(item));
  });
  return items;
}

std::vector<Item> leave_to_the_batch(const FeedContext& context, const EntryPointer& source, int batch) {
  constexpr size_t kMostBytes = 1 << 20;  // The whole batch waits for its longest file.
  if (!source->image || source->image->encoded_bytes == 0 || source->image->encoded_bytes > kMostBytes)
    return {};
  std::optional<media::CodedJpeg> coded = prepare(context, *source, {});
  if (!coded || media::DeviceJpegDecoder::bytes_for(*coded) * batch > context.spare_device_bytes / 2)
    return {};
  return {{.frame = {.arrived = Clock::now()},
           .source = source,
           .kind = Item::Kind::picture,
           .coded = std::move(coded)}};
}

size_t Pictures::Arrival::bytes() const { return coded ? coded->bytes : item ? item->frame.bytes() : 0; }

Pictures::Pictures(const FeedContext& context, int cores) : context_(context), cores_(cores), window_(cores) {
  constexpr size_t kWindowOfACore = 32;
  if (!context.jpeg_device) return;
  decoder_.emplace(*context.jpeg_device, *context.device_pool);
  window_ *= kWindowOfACore;
}

size_t Pictures::draw_ticket() {
  const std::lock_guard lock(mutex_);
  return drawn_++;
}

void Pictures::feed(size_t ticket, const EntryPointer& source, std::string_view file) {
  constexpr size_t kMostWaitingBytes = size_t{384} << 20;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    return ticket <= turn_ ||
           (ticket <= turn_ + window_ && waiting_bytes_ < kMostWaitingBytes && busy_ <= cores_);
  });
  ++busy_;
  const bool tries_device = decoder_ && for_the_cpu_ == 0;
  for_the_cpu_ -= for_the_cpu_ > 0 ? 1 : 0;
  lock.unlock();

  // Each item waits for the next, so that the last is known to be that.
  Arrival held{source};
  try {
    if (tries_device && !source->stopped) held.coded = prepare(context_, *source, file);
    const auto take = [&](Item item) {
      if (held.item) hand_in(ticket, {source, std::move(held.item), std::nullopt, false});
      held.item = std::move(item);
    };
    if (!held.coded && !source->stopped) decode_pictures(context_, source, file, take);
  } catch (const std::exception& error) {
    context_.run->fail_source(*source, error.what());
  }
  lock.lock();
  if (busy_-- > cores_) changed_.notify_all();
  lock.unlock();
  hand_in(ticket, std::move(held));
}

void Pictures::give_up(size_t ticket) { hand_in(ticket, {}); }

void Pictures::hand_in(size_t ticket, Arrival arrival) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !arrivals_.contains(ticket); });
  waiting_bytes_ += arrival.bytes();
  arrivals_.emplace(ticket, std::move(arrival));
  if (std::exchange(is_passing_on_, true)) return;
  for (std::vector<Arrival> group; !(group = take_group()).empty();) {
    const size_t ended = std::ranges::count_if(group, &Arrival::is_last);
    lock.unlock();
    changed_.notify_all();
    decode_on_device(group);
    for (Arrival& next : group) pass_on(std::move(next));
    lock.lock();
    turn_ += ended;
  }
  is_passing_on_ = false;
  // An open channel would make every batch wait for its next picture.
  const std::shared_ptr<Channel> finished = turn_ == drawn_ ? std::move(channel_) : nullptr;
  const bool has_moved = std::exchange(turn_told_, turn_) != turn_;
  lock.unlock();
  if (has_moved) changed_.notify_all();
  if (finished) context_.scheduler.close(*finished);
}

std::vector<Pictures::Arrival> Pictures::take_group() {
  std::vector<Arrival> group;
  size_t device_bytes = 0;
  for (size_t ticket = turn_;
       group.size() <= window_ / 2 && device_bytes <= context_.spare_device_bytes / 4;) {
    auto found = arrivals_.extract(ticket++);
    if (!found) break;
    const Arrival& arrival = group.emplace_back(std::move(found.mapped()));
    waiting_bytes_ -= arrival.bytes();
    if (arrival.coded) device_bytes += media::DeviceJpegDecoder::bytes_for(*arrival.coded);
    if (!arrival.is_last) break;
  }
  return group;
}

void Pictures::decode_on_device(std::vector<Arrival>& group) {
  std::vector<const media::CodedJpeg*> coded;
  for (const Arrival& arrival : group) {
    if (arrival.coded) coded.push_back(&*arrival.coded);
  }
  if (coded.empty() || context_.run->has_ended()) return;
  const auto start = Clock::now();
  std::vector<std::optional<media::Frame>> frames(coded.size());
  try {
    frames = decoder_->decode(coded);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the CPU needs less of the device's memory.
  }
  auto frame = frames.begin();
  int decoded = 0;
  for (Arrival& arrival : group) {
    if (!arrival.coded || !*frame++) continue;
    arrival.item = Item{std::move(*frame[-1]), arrival.source};
    arrival.coded.reset();
    ++decoded;
  }
  context_.run->meter.add_time(Stage::decode, start, Clock::now() - start, decoded);
  // This one thread decodes what was refused, so a folder of such files must mostly go past the device.
  constexpr size_t kAfterARefusal = 32;
  const std::lock_guard lock(mutex_);
  for_the_cpu_ += kAfterARefusal * (coded.size() - decoded);
}

void Pictures::pass_on(Arrival arrival) {
  RunState& run = *context_.run;
  const EntryPointer& source = arrival.source;
  try {
    if (arrival.coded && !source->stopped) {
      const std::unique_ptr<media::Connection> again = source->image ? nullptr : context_.connect(*source);
      decode_pictures(context_, source, again ? again->picture() : "",
                      [&](Item item) { arrival.item = std::move(item); });
    }
  } catch (const std::exception& error) {
    run.fail_source(*source, error.what());
  }
  const bool has_item = arrival.item.has_value();
  if (has_item) {
    arrival.item->ends_source = arrival.is_last;
    if (arrival.is_last && arrival.item->number == 0) arrival.item->kind = Item::Kind::picture;
    if (!channel_) channel_ = context_.scheduler.open(context_.client);
    run.meter.count_waiting(1);
    context_.scheduler.push(*channel_, std::move(*arrival.item));
  }
  if (source && arrival.is_last) run.end_source(*source, has_item);
}

}  // namespace darter::stream
