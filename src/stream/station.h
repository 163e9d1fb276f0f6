#pragma once

#include "base/workers.h"
#include "stream/batcher.h"

namespace darter::stream {

// A model that is loaded and takes batches, with the second models that follow it.
class Station {
 public:
  // `role` is null for a pipeline's first model.
  Station(const std::string& path, const PipelineOptions& options, const SecondModel* role = nullptr);

  const vision::Traits& traits() const { return task->traits(); }
  // Whether it or any model after it passes the test.
  bool any(const std::function<bool(const Station&)>& test) const;

  // Of a second model: see SecondModel.
  std::string name;
  std::vector<int> only;
  Seconds every{0};

  runtime::Engine engine;
  std::vector<std::string> notes;
  const std::unique_ptr<vision::Task> task;
  // The frames that wait for second models hold places in it, and the batcher adds to those, so the order of
  // these three matters.
  Scheduler scheduler;
  std::vector<std::unique_ptr<Station>> then;
  // They take its results on from the batcher's one thread. See Cascade.
  Workers followers;

 private:
  void add(const SecondModel& second, const PipelineOptions& first);

  std::optional<Batcher> batcher_;
};

}  // namespace darter::stream
