// Decodes one recording on several decoders at once, with the frames that one decoder would give.
//
// The packets are cut into parts at keyframes. A free worker tries the first part that nobody has, and takes
// it if its keyframe comes out sound. The worker of the part before then stops at that frame, for which it
// decodes a little beyond the cut. That also gives it the frames of an open GOP that are shown before their
// keyframe. If the next part is untried or was refused, it simply carries on. The frames wait in their parts
// until the caller's thread passes them on in order. Workers are added only while that thread has to wait for
// frames.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <vector>

#include "media/video/coding.h"
#include "stream/feed.h"

namespace darter::stream {

// One thread may call it.
class Parts {
 public:
  // How many decoders a recording of this length may have. With one, there is no use for this class.
  static int most_workers(const FeedContext& context, const media::Packet& first, double seconds);

  // `first` is yet to be put.
  Parts(const FeedContext& context, Feed& feed, media::Packet first, int most_workers);
  ~Parts();

  // An empty packet restarts the decoder.
  void put(media::Packet packet);
  // Passes on all the frames that are left.
  void finish();

 private:
  struct Part;
  class Worker;
  using PartPointer = std::shared_ptr<Part>;
  using Lock = std::unique_lock<std::mutex>;

  bool wants_packets() const;
  // Waits for the first part's next frame and passes it on, or for its end and drops it.
  void pass_on(Lock& lock);
  void add_worker();

  const FeedContext& context_;
  Feed& feed_;
  const media::Packet first_;
  const int most_workers_;
  const size_t shortest_part_;
  media::CutFinder cuts_;
  Seconds starved_{0}, blocked_{0};
  int64_t frames_ = 0;

  std::mutex mutex_;
  std::condition_variable for_caller_, for_workers_;
  std::deque<PartPointer> parts_;
  size_t packet_bytes_ = 0, frame_bytes_ = 0;
  size_t room_ = 0;  // For the frames of all parts but the first.
  bool stopped_ = false;
  std::string damage_;
  std::vector<std::future<void>> workers_;
};

}  // namespace darter::stream
