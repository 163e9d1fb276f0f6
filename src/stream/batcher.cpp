#include "stream/batcher.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/format.h"
#include "media/jpeg/device_decoder.h"
#include "runtime/warning.h"
#include "vision/postprocess/postprocessor.h"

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

std::vector<Client*> clients_of(const std::vector<Item>& items) {
  std::vector<Client*> clients;
  for (const Item& item : items) {
    Client* client = item.client.get();
    if (std::find(clients.begin(), clients.end(), client) == clients.end()) clients.push_back(client);
  }
  return clients;
}

struct Reading {
  Result result;
  StageTime time{};
  std::string error;
  bool not_finite = false;  // That is the error.
};

Reading read(const vision::BatchRunner& runner, int index, const Item& item) {
  const Picture& picture = item.frame.picture;
  Reading reading{{.source = item.source->location.name,
                   .frame = item.number,
                   .time = item.frame.time,
                   .width = picture.display_width,
                   .height = picture.display_height}};
  const auto start = Clock::now();
  try {
    runner.read(index, reading.result);
  } catch (const std::exception& error) {
    reading.error = text("{}: {}", reading.result.source, error.what());
    reading.not_finite = dynamic_cast<const vision::NotFinite*>(&error) != nullptr;
  }
  reading.time = {Stage::postprocess, start, Clock::now() - start};
  return reading;
}

// Raw outputs may hold infinities with no error.
bool has_non_finite(const Reading& reading) {
  const std::vector<RawOutput>& outputs = reading.result.outputs;
  return reading.not_finite || std::any_of(outputs.begin(), outputs.end(), [](const RawOutput& output) {
           return !std::all_of(output.data.begin(), output.data.end(),
                               [](double value) { return std::isfinite(value); });
         });
}

}  // namespace

// One batch in flight, and what it keeps from being reused.
struct Batcher::Flight {
  std::unique_ptr<vision::BatchRunner> runner;
  std::array<std::unique_ptr<plan::Event>, kMarks> marks;
  std::vector<Item> items;
  std::vector<Picture> pictures;
  std::vector<vision::Subject> subjects;
  std::vector<media::Frame> uploads;
  std::optional<media::DeviceJpegDecoder> jpegs;
  Clock::time_point launched;
  std::array<StageTime, kLegs.size()> times;
  std::string error;
  bool pictures_at_fault = false;  // For the error.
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
      task_(task),
      scheduler_(scheduler),
      device_pool_(
          [&context](size_t bytes) { return context.device().allocate(bytes, plan::Residence::device); }),
      epoch_(context.lanes().make_event()),
      flights_(depth) {
  for (Flight& flight : flights_) {
    flight.runner = task.make_runner();
    flight.jpegs.emplace(context, device_pool_);
    for (auto& mark : flight.marks) mark = context.lanes().make_event();
    if (context.device().capabilities().slow_first_run && task.traits().fixed_size &&
        task.largest_batch() > 1)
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
  const std::shared_ptr<uint8_t> pixels = device_pool_.take(size_t{kSide} * kSide);
  const Picture blank{.format = Picture::Format::grey,
                      .width = kSide,
                      .height = kSide,
                      .planes = {pixels.get()},
                      .pitches = {kSide},
                      .display_width = kSide,
                      .display_height = kSide};
  for (int count = largest_batch; count > 0; count = count * 3 / 4) {
    flight.runner->preprocess(std::vector(count, vision::Subject{{&blank, 1}}));
    flight.runner->infer();
    context_.lanes().wait(Lane::compute);
  }
}

void Batcher::launch_batches() {
  for (;;) {
    Flight* flight = idle_.take();
    flight->items = scheduler_.take_batch();
    if (flight->items.empty()) break;
    {
      const std::lock_guard lock(device_mutex_);
      try_to_launch(*flight);
    }
    flying_.put(flight);
  }
  flying_.put(nullptr);
}

void Batcher::try_to_launch(Flight& flight) {
  flight.error.clear();
  flight.pictures_at_fault = false;
  try {
    launch(flight);
  } catch (const std::exception& error) {
    flight.error = error.what();
  }
}

media::Frame Batcher::on_device(const media::Frame& frame) {
  if (context_.device().capabilities().host_memory || frame.on_device()) return frame;
  const std::span<const uint8_t> host = frame.host_block;
  const std::shared_ptr<uint8_t> block = device_pool_.take(host.size());
  context_.lanes().copy(block.get(), host.data(), host.size(), Lane::upload);
  media::Frame copy{frame.picture, block};
  for (const uint8_t*& plane : copy.picture.planes) {
    if (plane) plane = block.get() + (plane - host.data());
  }
  return copy;
}

void Batcher::queue_jpegs(Flight& flight) {
  std::vector<const media::CodedJpeg*> group;
  for (const Item& item : flight.items) {
    if (item.coded && !item.uploaded) group.push_back(&*item.coded);
  }
  if (group.empty()) return;
  std::vector<media::Frame> frames = flight.jpegs->queue(group);
  auto frame = frames.begin();
  for (Item& item : flight.items) {
    if (!item.coded) continue;
    frame->arrived = item.frame.arrived;
    item.uploaded = item.frame = std::move(*frame++);
  }
}

void Batcher::launch(Flight& flight) {
  const auto& marks = flight.marks;
  flight.launched = Clock::now();
  marks[uploading]->record(Lane::upload);
  queue_jpegs(flight);
  flight.pictures.clear();
  for (Item& item : flight.items) {
    for (const media::Frame& frame : item.earlier)
      flight.pictures.push_back(flight.uploads.emplace_back(on_device(frame)).picture);
    if (!item.uploaded) item.uploaded = on_device(item.frame);
    flight.pictures.push_back(item.uploaded->picture);
  }
  flight.subjects.clear();
  std::span<const Picture> pictures = flight.pictures;
  for (const Item& item : flight.items) {
    flight.subjects.push_back({pictures.first(item.earlier.size() + 1), item.client->selection(),
                               item.region ? &*item.region : nullptr,
                               item.frame.on_device() ? nullptr : &item.frame.picture});
    pictures = pictures.subspan(item.earlier.size() + 1);
  }
  // NVDEC finishes its frames on this lane too.
  marks[uploaded]->record(Lane::upload);

  marks[uploaded]->block(Lane::compute);
  marks[computing]->record(Lane::compute);
  // A model whose input follows each picture is planned here, one picture at a time, and may refuse a size.
  flight.pictures_at_fault = flight.items.size() == 1;
  flight.runner->preprocess(flight.subjects);
  flight.pictures_at_fault = false;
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
    flight->uploads.clear();
    scheduler_.release(std::move(flight->items), Clock::now() - flight->launched);
    idle_.put(flight);
  }
}

void Batcher::wait_for(Flight& flight) {
  try {
    // What a failed launch had queued may still be reading the frames.
    for (const Mark mark : {uploaded, preprocessed, downloaded}) flight.marks[mark]->wait();
    if (!flight.error.empty()) return;
    for (size_t i = 0; i < kLegs.size(); ++i) {
      const plan::Event& from = *flight.marks[kLegs[i].from];
      flight.times[i] = {kLegs[i].stage, media::after(epoch_time_, between(*epoch_, from)),
                         between(from, *flight.marks[kLegs[i].to])};
    }
  } catch (const std::exception& error) {
    flight.error = error.what();
    flight.pictures_at_fault = false;
  }
}

void Batcher::land(Flight& flight) {
  wait_for(flight);
  // An error ends the clients that it touches, and the pipeline goes on for the others.
  for (Client* client : clients_of(flight.items)) {
    if (flight.error.empty()) client->note_batch(flight.times, static_cast<int>(flight.items.size()));
  }
  for (int index = 0, jpegs = 0; index < flight.items.size(); ++index) {
    const Item& item = flight.items[index];
    Client& client = *item.client;
    const bool is_unread = item.coded && flight.error.empty() && !flight.jpegs->is_sound(jpegs++);
    if (client.has_ended()) continue;
    if (!flight.error.empty()) {
      flight.pictures_at_fault ? client.reject(item, flight.error) : client.abort(flight.error);
      continue;
    }
    if (is_unread) {
      client.reject(item, "the device could not decode it");
      continue;
    }
    Reading reading = read(*flight.runner, index, item);
    if (flight.runner->ran_narrow() && overflow_ != Overflow::intended && has_non_finite(reading)) {
      run_again_wide(flight);
      reading = flight.error.empty() ? read(*flight.runner, index, item) : Reading{.error = flight.error};
      if (overflow_ == Overflow::none && flight.error.empty())
        settle_precision(!has_non_finite(reading), item);
    }
    reading.error.empty() ? client.accept(item, std::move(reading.result), reading.time)
                          : client.abort(reading.error);
  }
  for (Client* client : clients_of(flight.items)) client->end_batch();
}

void Batcher::run_again_wide(Flight& flight) {
  try {
    const std::lock_guard lock(device_mutex_);
    task_.set_wide(true);
    try_to_launch(flight);
  } catch (const std::exception& error) {
    flight.error = error.what();
  }
  wait_for(flight);
}

void Batcher::settle_precision(bool wide_helps, const Item& item) {
  overflow_ = wide_helps ? Overflow::cured : Overflow::intended;
  if (wide_helps) return item.client->warn(item, runtime::kWidened);
  try {
    const std::lock_guard lock(device_mutex_);
    task_.set_wide(false);
  } catch (const std::exception& error) {
    item.client->abort(error.what());
  }
}

}  // namespace darter::stream
