#pragma once

#include <thread>

#include "serve/events/outlets.h"
#include "serve/models/model.h"
#include "serve/streams/audience.h"

namespace darter::serve {

// What a stream should be. Without a model it cannot run, and `problem` says why.
struct StreamPlan {
  config::StreamEntry entry;
  std::shared_ptr<ServedModel> model;
  std::string problem;
};

// One stream of the server, with a thread that hands out its results. Any thread may look at it, and one at a
// time may start and stop it.
class ServedStream {
 public:
  ServedStream(StreamPlan stream_plan, size_t replica_index, std::shared_ptr<Audience> listeners);
  ~ServedStream() { stop(); }

  const StreamPlan plan;
  const size_t replica;
  const std::shared_ptr<Audience> audience;

  // What goes wrong makes its state "failed".
  void start(Outlets& outlets);
  // Does not wait, so that many can wind down side by side.
  void cancel();
  // Returns when the source has been closed.
  void stop();

  // Whether it has ended or failed.
  bool is_over() const;
  bool has_ended_well() const;
  // Of its pictures; zeros before the first.
  std::array<int, 2> size() const;
  // With exactly one stream.
  Summary summary() const;
  // Its entry, and how it is doing under "status".
  config::Node describe() const;
  std::optional<Tensor> snapshot();

 private:
  std::shared_ptr<Run> run() const;
  void hand_out(Run& run, Outlets& outlets);
  void note(const std::string& message, bool failed);

  mutable std::mutex mutex_;
  std::shared_ptr<Run> run_;
  Summary last_;  // Once the run has gone.
  std::string message_;
  std::array<int, 2> size_{};
  bool failed_ = false, ended_ = false;
  std::atomic<bool> cancelled_ = false;
  Rate rate_;
  std::thread thread_;
};

}  // namespace darter::serve
