#include "darter/pipeline.h"

#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <system_error>

#include "base/cores.h"
#include "base/format.h"
#include "base/process.h"
#include "stream/annotator.h"
#include "stream/batcher.h"
#include "stream/feeders.h"

namespace darter {
namespace {

constexpr int kLargestBatch = 1024;
constexpr int kBatchesInFlight = 3;
constexpr Seconds kLongestWait{3600};

const PipelineOptions& checked(const PipelineOptions& options) {
  if (options.batch < 0 || options.batch > kLargestBatch) {
    fail("a batch of {} frames is out of range; give 1 to {}", options.batch, kLargestBatch);
  }
  if (!(options.max_latency.count() >= 0 && options.max_latency.count() <= kLongestWait.count())) {
    fail("a latency budget of {:g} ms is out of range; give 0 to an hour",
         options.max_latency.count() * 1000);
  }
  return options;
}

void check(const RunOptions& options) {
  analytics::check(options.tracking);
  if (!(options.fps >= 0 && std::isfinite(options.fps))) {
    fail("cannot sample {:g} frames a second; give a positive rate", options.fps);
  }
  if (!(options.timeout.count() > 0 && options.timeout.count() <= kLongestWait.count())) {
    fail("a timeout of {:g} s is out of range; give more than 0, up to an hour", options.timeout.count());
  }
  if (options.range) {
    const auto [low, high] = *options.range;
    if (!std::isfinite(high - low) || static_cast<float>(low) == static_cast<float>(high))
      fail("the range {:g},{:g} is empty; give two different values", low, high);
  }
  if (!options.ca_file.empty() && access(options.ca_file.c_str(), R_OK) != 0) {
    fail("cannot read the certificates in {}: {}", options.ca_file, std::generic_category().message(errno));
  }
}

void require_own(const Process& process) {
  if (process.is_forked())
    fail(
        "this model was loaded before fork(), which does not copy its threads; load it again in the child, "
        "or start children with the method \"spawn\"");
}

media::DecoderOptions choose_decoder(Decoder decoder, const plan::Context& context,
                                     std::vector<std::string>& notes) {
  media::DecoderOptions options{.nvdec_only = decoder == Decoder::nvdec};
  if (decoder == Decoder::cpu) return options;
  if (!context.device().capabilities().cuda_ordinal) {
    if (options.nvdec_only) fail("NVDEC needs the model on a GPU; use --device cuda or --decoder auto");
    return options;
  }
  try {
    options.nvdec = media::open_nvdec(context.lanes().native_stream(plan::Lane::upload));
  } catch (const Error& error) {
    if (options.nvdec_only) fail("cannot use NVDEC: {}; use --decoder auto", error.what());
    notes.push_back(text("warning: cannot use NVDEC ({}), so the CPU decodes", error.what()));
  }
  return options;
}

}  // namespace

struct Pipeline::State {
  State(const std::string& model_path, const PipelineOptions& options)
      : cores(options.engine.threads > 0 ? options.engine.threads : usable_cores()),
        engine(onnx::Model::open(model_path), options.engine),
        context(engine.context()),
        notes{text("device: {}, in {}", context.device().name(), name_of(engine.precision()))},
        decoding(choose_decoder(options.decoder, context, notes)),
        task(vision::make_task(
            engine, model_path, options.task,
            options.batch > 0 ? options.batch : engine.device().capabilities().default_batch)),
        largest_batch(task->largest_batch()),
        pool([this](size_t bytes) { return context.device().allocate(bytes, plan::Residence::pinned); }),
        scheduler(largest_batch, options.max_latency) {
    for (const std::string& note : task->notes()) notes.push_back(note);
    batcher.emplace(context, *task, scheduler, kBatchesInFlight);
  }

  const Process process;
  int cores;
  runtime::Engine engine;
  plan::Context& context;
  std::vector<std::string> notes;
  media::DecoderOptions decoding;
  std::unique_ptr<vision::Task> task;
  int largest_batch;
  media::BufferPool pool;
  stream::Scheduler scheduler;
  std::optional<stream::Batcher> batcher;
};

struct Run::State {
  ~State() {
    if (!process.is_forked()) run->end();
    process.abandon_in_child(feeders);
    process.abandon_in_child(run);
  }

  stream::RunState& own_run() const {
    require_own(process);
    return *run;
  }

  // The time from one result to the reader's return for the next is the stage that comes after ours.
  void count_output_time() {
    const media::Clock::time_point left = left_with_result.exchange({});
    if (left != media::Clock::time_point{}) {
      run->meter.add_time(stream::Stage::output, left, media::Clock::now() - left, 1);
    }
  }

  std::shared_ptr<Pipeline::State> pipeline;
  std::shared_ptr<stream::RunState> run;
  std::unique_ptr<stream::Feeders> feeders;
  const Process process;
  std::atomic<media::Clock::time_point> left_with_result{};
};

Pipeline::Pipeline(const std::string& model_path, const PipelineOptions& options)
    : state_(new State(model_path, checked(options)), [](State* state) {
        if (!state->process.is_forked()) delete state;
      }) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

std::vector<std::string> Pipeline::notes() const { return state_->notes; }

Run Pipeline::run(const std::vector<Source>& sources, const RunOptions& options) {
  require_own(state_->process);
  check(options);
  std::vector<Notice> notices;
  const std::vector<stream::EntryPointer> entries = stream::expand(sources, notices);
  media::DecoderOptions decoding = state_->decoding;
  decoding.rendering = {options.range, options.auto_range, options.background};
  std::vector<std::unique_ptr<stream::Sink>> sinks;
  if (!options.annotate.empty())
    sinks.push_back(std::make_unique<stream::Annotator>(options.annotate, entries));
  decoding.host_frames = !sinks.empty();

  stream::Scheduler& scheduler = state_->scheduler;
  const auto run = std::make_shared<stream::RunState>(
      options, std::move(sinks), 4 + 2 * state_->largest_batch, [&scheduler] { scheduler.wake(); });
  for (Notice& notice : notices) run->notify(std::move(notice));
  std::unique_ptr<Run::State> state(new Run::State{state_, run});
  state->feeders = std::make_unique<stream::Feeders>(
      stream::FeedContext{run, scheduler, state_->pool, decoding}, state_->cores);
  state->feeders->add(entries);
  state->feeders->finish();
  return Run(std::move(state));
}

Run::Run(std::unique_ptr<State> state) : state_(std::move(state)) {}
Run::Run(Run&&) noexcept = default;
Run& Run::operator=(Run&&) noexcept = default;
Run::~Run() = default;

std::optional<Result> Run::next() {
  stream::RunState& run = state_->own_run();
  state_->count_output_time();
  std::optional<Result> result = run.next();
  if (result) state_->left_with_result = media::Clock::now();
  return result;
}

bool Run::wait(Seconds timeout) {
  stream::RunState& run = state_->own_run();
  state_->count_output_time();
  return run.wait(timeout);
}

std::vector<Notice> Run::take_notices() { return state_->own_run().take_notices(); }
Summary Run::summary() const { return state_->own_run().meter.summary(); }

void Run::cancel() {
  if (!state_->process.is_forked()) state_->run->end();
}

}  // namespace darter
