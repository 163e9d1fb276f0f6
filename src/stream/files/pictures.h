#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "media/jpeg/device_decoder.h"
#include "stream/feed.h"

namespace darter::stream {

// Calls `take` with an item for each picture of a source that is wanted. `file` holds its bytes, unless it is
// an image in memory.
void decode_pictures(const FeedContext& context, const EntryPointer& source, std::string_view file,
                     const std::function<void(Item)>& take);

// The items of one image in memory, within the run's limit on pixels.
std::vector<Item> decode_pages(const FeedContext& context, const EntryPointer& source);
// An item for a batch of up to `batch` to decode, or none unless the image is a small JPEG of the usual kind.
std::vector<Item> leave_to_the_batch(const FeedContext& context, const EntryPointer& source, int batch);

// The way into the model for all of a run's picture files. They are decoded side by side, and enter one
// channel in the order of their tickets. No thread waits for its turn: whichever hands in the next picture
// passes on all that are ready, and has the device decode the JPEGs among them as one group. Any thread may
// call it.
class Pictures {
 public:
  // About `cores` are decoded at once.
  Pictures(const FeedContext& context, int cores);

  // For a source that may turn out to be a picture. Each must go to feed() or to give_up(). After the last
  // ticket that was drawn, one of those waits for all the results.
  size_t draw_ticket();
  // `file` holds its bytes, unless it is an image in memory. What goes wrong fails that source.
  void feed(size_t ticket, const EntryPointer& source, std::string_view file);
  void give_up(size_t ticket);

 private:
  // One page of a file, or nothing.
  struct Arrival {
    EntryPointer source;
    std::optional<Item> item;
    std::optional<media::CodedJpeg> coded;
    bool is_last = true;

    size_t bytes() const;
  };

  void hand_in(size_t ticket, Arrival arrival);
  std::vector<Arrival> take_group();
  void decode_on_device(std::vector<Arrival>& group);
  void pass_on(Arrival arrival);

  const FeedContext& context_;
  const size_t cores_;
  size_t window_;  // The tickets that may be ahead of their turn.
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t drawn_ = 0, turn_ = 0, turn_told_ = 0;
  size_t busy_ = 0, waiting_bytes_ = 0;
  size_t for_the_cpu_ = 0;  // So many of the next pictures go past the device.
  std::map<size_t, Arrival> arrivals_;

  // The rest belongs to the thread that sets this.
  bool is_passing_on_ = false;
  std::optional<media::DeviceJpegDecoder> decoder_;
  std::shared_ptr<Channel> channel_;
};

}  // namespace darter::stream
