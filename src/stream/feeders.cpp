#include "stream/feeders.h"

#include <algorithm>
#include <cstring>

#include "base/format.h"
#include "media/stills/still.h"

namespace darter::stream {
namespace {

using Kind = media::Location::Kind;

// Twice the seven decoders of a Hopper card, so that none idles while its thread does something else.
constexpr size_t kMostOpenFiles = 16;
constexpr size_t kMostDecoderThreads = 16;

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

Feeders::Feeders(FeedContext context, int cores)
    : context_(std::move(context)), run_(*context_.run), cores_(cores) {
  for (size_t source = 0; source < run_.entries.size(); ++source) {
    const Kind kind = run_.entries[source].location.kind;
    (kind == Kind::file || kind == Kind::download ? files_ : streams_).push_back(source);
  }
  const size_t at_once = std::max<size_t>(1, std::min(files_.size(), kMostOpenFiles) + streams_.size());
  context_.decoding.threads = static_cast<int>(std::clamp<size_t>(cores_ / at_once, 1, kMostDecoderThreads));
  context_.decoding.host_frames = run_.annotator.has_value();
  supervisor_ = std::thread([this] { supervise(); });
}

Feeders::~Feeders() { supervisor_.join(); }

void Feeders::supervise() {
  std::vector<std::thread> threads;
  try {
    for (const size_t source : streams_) threads.emplace_back([this, source] { feed_source(source); });
    for (size_t i = 1; i < std::min(files_.size(), kMostOpenFiles); ++i) {
      threads.emplace_back([this] { feed_files(); });
    }
  } catch (const std::system_error& error) {
    run_.end(text("cannot start a thread for each source ({}); raise the limit on processes", error.what()));
    context_.scheduler.wake();
  }
  feed_files();
  for (std::thread& thread : threads) thread.join();
  close_images();  // If the run ended before the last ticket was taken.
  run_.end();
}

void Feeders::feed_files() {
  while (!run_.ended()) {
    const size_t ticket = next_ticket_++;
    if (ticket >= files_.size()) break;
    feed_file(ticket);
  }
}

void Feeders::feed_file(size_t ticket) {
  const size_t source = files_[ticket];
  const Entry& entry = run_.entries[source];
  wait_for_turn(ticket - std::min(ticket, cores_));
  const bool is_image =
      entry.image || (entry.location.kind == Kind::file && media::is_still(entry.location.address));
  std::optional<media::Frame> frame;
  if (is_image) {
    const Decoding decoding(run_.meter);
    attempt(source, [&] {
      const auto start = Clock::now();
      media::Still still = entry.image ? media::Still{copy_image(*entry.image, context_.pool)}
                                       : media::read_still(entry.location.address, context_.pool);
      run_.meter.add_time(Stage::decode, start, Clock::now() - start, 1);
      if (!still.damage.empty()) run_.notify({entry.location.name, "the image is damaged: " + still.damage});
      frame = std::move(still.frame);
    });
  }

  wait_for_turn(ticket);
  if (frame) {
    if (!images_) images_ = context_.scheduler.open(context_.run);
    context_.scheduler.push(*images_, {.frame = std::move(*frame), .source = source, .still = true});
  }
  if (ticket + 1 == files_.size()) close_images();
  pass_turn();
  if (is_image) return run_.meter.end_source(source);
  feed_source(source);
}

void Feeders::close_images() {
  if (images_) context_.scheduler.close(*images_);
  images_.reset();
}

void Feeders::feed_source(size_t source) {
  const media::Location& location = run_.entries[source].location;
  attempt(source, [&] {
    media::check_protocol(location);
    if (location.kind == Kind::http || location.kind == Kind::stream || location.kind == Kind::camera) {
      play_live(context_, source);
    } else {
      media::Input input(location, run_.options.timeout, run_.ended());
      play_file(context_, source, input);
    }
  });
  run_.meter.end_source(source);
  try {
    if (run_.annotator) run_.annotator->end_source(source);
  } catch (const std::exception& error) {
    run_.end(error.what());
    context_.scheduler.wake();
  }
}

void Feeders::attempt(size_t source, const std::function<void()>& step) const {
  try {
    if (!run_.ended()) step();
  } catch (const std::exception& error) {
    run_.notify({run_.entries[source].location.name, error.what(), true});
  }
}

void Feeders::wait_for_turn(size_t ticket) {
  std::unique_lock lock(mutex_);
  turn_passed_.wait(lock, [&] { return turn_ >= ticket; });
}

void Feeders::pass_turn() {
  const std::lock_guard lock(mutex_);
  ++turn_;
  turn_passed_.notify_all();
}

}  // namespace darter::stream
