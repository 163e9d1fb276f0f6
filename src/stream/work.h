// What goes through a model, and who gets the results.
#pragma once

#include <future>
#include <memory>
#include <span>

#include "media/frame.h"
#include "media/jpeg/coded.h"
#include "stream/entry.h"
#include "stream/meter.h"
#include "vision/region.h"
#include "vision/selection.h"

namespace darter::stream {

struct Channel;
class Client;

// One place in a batch. Its picture is a whole frame, or a region of one.
struct Item {
  enum class Kind : uint8_t { picture, recorded, live };  // A page of a document is a picture too.

  media::Frame frame;
  EntryPointer source;
  int64_t number = 0;
  Kind kind = Kind::recorded;
  bool ends_source = false;          // Set on the last item of a picture file.
  std::shared_ptr<Channel> channel;  // Set when it enters a batch.
  std::shared_ptr<Client> client;    // Likewise, unless it is submitted without a channel of its own.

  int connection = 0;                    // It rises whenever a live source starts afresh.
  std::vector<media::Frame> earlier;     // The frames of its clip that come before `frame`.
  std::optional<media::Frame> uploaded;  // The copy of `frame` on the device, which second models share.
  std::optional<vision::Region> region;
  // In place of the frame's pixels, for its batch to decode. The item is rejected if the device cannot.
  std::optional<media::CodedJpeg> coded;
  // Whatever its client wants back with it. It is released after the frames, and under no lock of a
  // Scheduler.
  std::shared_ptr<void> token;

  void drop_frames() {
    frame = {};
    earlier.clear();
    uploaded.reset();
    coded.reset();
  }
};

struct StageTime {
  Stage stage;
  Clock::time_point start;
  Seconds length;
};

// Whoever puts items into a Scheduler. The calls that take an item come from one thread, in the order of each
// channel. None may throw.
class Client {
 public:
  virtual ~Client() = default;

  // Its items wait while it has no room for their results, and are thrown away once it has ended.
  virtual bool has_room() const = 0;
  virtual bool has_ended() const = 0;
  // Null for the model's own.
  virtual const vision::Selection* selection() const { return nullptr; }

  // A batch that held some of its items is done.
  virtual void note_batch(std::span<const StageTime> stages, int items) = 0;
  // `postprocessing` is the time that it took to make the result.
  virtual void accept(const Item& item, Result result, const StageTime& postprocessing) = 0;
  // After the last item of a batch that held some of its own.
  virtual void end_batch() {}
  // The model cannot take this item. Others may be fine.
  virtual void reject(const Item& item, const std::string& cause) = 0;
  virtual void warn(const Item& item, const std::string& message) = 0;
  // The model or its device has failed.
  virtual void abort(const std::string& error) = 0;
};

// Where a run's results go, besides to its reader. Any thread may call it. What it throws ends the run.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void open_source(const Entry& source) = 0;
  // In each source's order. It may name the files that it writes in the result.
  virtual void write(const Item& item, Result& result) = 0;
  // The rest of the work of this source's last write(), if its result must not be read before that is done.
  virtual std::shared_future<void> take_unfinished(const Entry& /*source*/) { return {}; }
  // After the source's last result. It may come twice.
  virtual void end_source(const Entry& source) = 0;
  // Nothing is written after it.
  virtual void close() = 0;
};

}  // namespace darter::stream
