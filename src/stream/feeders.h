// The threads that read a run's sources.
//
// Only its first bytes tell whether a file, a pipe or a web address holds a picture, so a few threads open
// those in order. They decode a picture at once, queue a video for the few threads that play videos, and give
// a camera a thread of its own. So does every source that is known to be live, and every pipe.
#pragma once

#include <deque>
#include <future>
#include <list>
#include <mutex>

#include "stream/files/pictures.h"

namespace darter::stream {

// Any thread may call it.
class Feeders {
 public:
  // `cores` bounds the threads that decode on the CPU at once.
  Feeders(FeedContext context, int cores);
  // The run must have ended.
  ~Feeders();

  // Sources may be added at any time until finish(). RunState::stop_source() removes one.
  void add(const std::vector<EntryPointer>& sources);
  // Ends the run once the sources that it has are done.
  void finish();

 private:
  // Work that waits for one of a bounded number of threads.
  struct Crew {
    std::deque<std::function<void()>> waiting;
    size_t threads = 0;
  };

  void start(std::function<void()> work);
  void queue(Crew& crew, std::function<void()> work);
  void identify(size_t ticket, const EntryPointer& source);
  void hand_over(const EntryPointer& source, std::unique_ptr<media::Connection> connection);
  void follow_camera(const EntryPointer& source, std::function<std::unique_ptr<media::Input>()> first);
  // Runs `reading`, makes what it throws the failure of that source alone, and ends the source.
  void read(const EntryPointer& source, const std::function<void(const FeedContext&)>& reading);

  const FeedContext context_;
  RunState& run_;
  const int cores_;
  Pictures pictures_{context_, cores_};
  std::mutex mutex_;
  std::list<std::future<void>> threads_;
  Crew openers_, players_;
  size_t running_ = 0;
  size_t possible_videos_ = 0;  // Sources that have not ended.
  bool finished_ = false;
};

}  // namespace darter::stream
