#include "stream/batcher.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/format.h"

namespace darter::stream {
namespace {

using plan::Lane;

// The points that a batch passes.
enum Mark : uint8_t {
  uploading,
  uploaded,
  computing,
  preprocessed,
  inferred,
  downloading,
  downloaded,
  kMarks
};

struct Leg {
  Stage stage;
  Mark from, to;
};
constexpr std::array<Leg, 4> kLegs{{{Stage::upload, uploading, uploaded},
                                    {Stage::preprocess, computing, preprocessed},
                                    {Stage::infer, preprocessed, inferred},
                                    {Stage::download, downloading, downloaded}}};

Seconds between(const plan::Event& from, const plan::Event& to) {
  return std::chrono::duration<double, std::milli>(to.milliseconds_since(from));
}

std::vector<RunState*> runs_of(const std::vector<Item>& items) {
  std::vector<RunState*> runs;
  for (const Item& item : items) {
    RunState* run = item.channel->run.get();
    if (std::find(runs.begin(), runs.end(), run) == runs.end()) runs.push_back(run);
  }
  return runs;
}

void hand_out(const vision::BatchRunner& runner, int index, const Item& item) {
  RunState& run = *item.channel->run;
  const Picture& picture = item.frame.picture;
  Result result{.source = run.entries[item.source].location.name,
                .frame = item.number,
                .time = item.frame.time,
                .width = picture.display_width,
                .height = picture.display_height};
  const auto start = Clock::now();
  runner.read(index, result);
  const auto read = Clock::now();
  run.meter.add_time(Stage::postprocess, start, read - start, 1);
  if (run.annotator) {
    run.annotator->write(item.source, item.still, picture, result);
    run.meter.add_time(Stage::annotate, read, Clock::now() - read, 1);
  }
  run.meter.count_result(item.source, Clock::now() - item.frame.arrived);
  run.deliver(std::move(result));
}

}  // namespace

// One batch in flight, and what it keeps from being reused.
struct Batcher::Flight {
  std::unique_ptr<vision::BatchRunner> runner;
  std::array<std::unique_ptr<plan::Event>, kMarks> marks;
  std::vector<Item> items;
  std::vector<Picture> pictures;
  std::vector<std::shared_ptr<uint8_t>> device_blocks;
  Clock::time_point launched;
  std::string error;
};

void Batcher::Queue::put(Flight* flight) {
  const std::lock_guard lock(mutex_);
  flights_.push_back(flight);
  filled_.notify_one();
}

Batcher::Flight* Batcher::Queue::take() {
  std::unique_lock lock(mutex_);
  filled_.wait(lock, [&] { return !flights_.empty(); });
  Flight* flight = flights_.front();
  flights_.pop_front();
  return flight;
}

Batcher::Batcher(plan::Context& context, vision::Task& task, Scheduler& scheduler, int depth)
    : context_(context),
      scheduler_(scheduler),
      device_pool_(
          [&context](size_t bytes) { return context.device().allocate(bytes, plan::Residence::device); }),
      epoch_(context.lanes().make_event()),
      flights_(depth) {
  for (Flight& flight : flights_) {
    flight.runner = task.make_runner();
    for (auto& mark : flight.marks) mark = context.lanes().make_event();
    if (context.device().capabilities().slow_first_run && task.largest_batch() > 1)
      warm_up(flight, task.largest_batch());
    idle_.put(&flight);
  }
  epoch_->record(Lane::upload);
  epoch_->wait();
  epoch_time_ = Clock::now();
  lander_ = std::thread([this] { land_batches(); });
  launcher_ = std::thread([this] { launch_batches(); });
}

Batcher::~Batcher() {
  scheduler_.stop();
  launcher_.join();
  lander_.join();
}

// A GPU loads a plan's kernels and captures its graph at the first run, which no live frame should wait for.
void Batcher::warm_up(Flight& flight, int largest_batch) {
  constexpr int kSide = 64;
  const media::BlankFrame blank = media::make_rgb_frame(kSide, kSide, device_pool_);
  for (int count = largest_batch; count > 0; count = count * 3 / 4) {
    flight.runner->preprocess(std::vector(count, blank.frame.picture));
    flight.runner->infer();
    context_.lanes().wait(Lane::compute);
  }
}

void Batcher::launch_batches() {
  for (;;) {
    Flight* flight = idle_.take();
    flight->items = scheduler_.take_batch();
    if (flight->items.empty()) break;
    try {
      launch(*flight);
    } catch (const std::exception& error) {
      flight->error = error.what();
    }
    flying_.put(flight);
  }
  flying_.put(nullptr);
}

void Batcher::launch(Flight& flight) {
  const auto& marks = flight.marks;
  flight.launched = Clock::now();
  marks[uploading]->record(Lane::upload);
  for (const Item& item : flight.items) {
    Picture& picture = flight.pictures.emplace_back(item.frame.picture);
    if (context_.device().capabilities().host_memory || item.frame.on_device()) continue;
    const std::span<const uint8_t> host = item.frame.host_block;
    uint8_t* device = flight.device_blocks.emplace_back(device_pool_.take(host.size())).get();
    context_.lanes().copy(device, host.data(), host.size(), Lane::upload);
    for (const uint8_t*& plane : picture.planes) {
      if (plane) plane = device + (plane - host.data());
    }
  }
  // NVDEC finishes its frames on this lane too.
  marks[uploaded]->record(Lane::upload);

  marks[uploaded]->block(Lane::compute);
  marks[computing]->record(Lane::compute);
  flight.runner->preprocess(flight.pictures);
  marks[preprocessed]->record(Lane::compute);
  flight.runner->infer();
  marks[inferred]->record(Lane::compute);

  marks[inferred]->block(Lane::download);
  marks[downloading]->record(Lane::download);
  flight.runner->download();
  marks[downloaded]->record(Lane::download);
}

void Batcher::land_batches() {
  while (Flight* flight = flying_.take()) {
    land(*flight);
    flight->pictures.clear();
    flight->device_blocks.clear();
    flight->error.clear();
    scheduler_.release(std::move(flight->items), Clock::now() - flight->launched);
    idle_.put(flight);
  }
}

void Batcher::land(Flight& flight) {
  // An error ends the runs that it touches, and the pipeline goes on for the others.
  const auto attempt = [&](RunState& run, const std::string& context, const auto& step) {
    try {
      if (!run.ended()) step();
    } catch (const std::exception& error) {
      run.end(context.empty() ? error.what() : text("{}: {}", context, error.what()));
      scheduler_.wake();
    }
  };
  try {
    // What a failed launch had queued may still be reading the frames.
    for (const Mark mark : {uploaded, preprocessed, downloaded}) flight.marks[mark]->wait();
  } catch (const std::exception& error) {
    if (flight.error.empty()) flight.error = error.what();
  }
  for (RunState* run : runs_of(flight.items)) {
    attempt(*run, "", [&] {
      if (!flight.error.empty()) throw Error(flight.error);
      record_times(flight, *run);
    });
  }
  for (int index = 0; index < flight.items.size(); ++index) {
    const Item& item = flight.items[index];
    RunState& run = *item.channel->run;
    attempt(run, run.entries[item.source].location.name, [&] { hand_out(*flight.runner, index, item); });
  }
}

void Batcher::record_times(const Flight& flight, RunState& run) const {
  run.meter.count_batch();
  for (const Leg& leg : kLegs) {
    const plan::Event& from = *flight.marks[leg.from];
    const auto start =
        run.options.trace.empty() ? epoch_time_ : media::after(epoch_time_, between(*epoch_, from));
    run.meter.add_time(leg.stage, start, between(from, *flight.marks[leg.to]),
                       static_cast<int>(flight.items.size()));
  }
}

}  // namespace darter::stream
