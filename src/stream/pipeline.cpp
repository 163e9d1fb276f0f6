#include "darter/pipeline.h"

#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <system_error>

#include "base/cores.h"
#include "base/format.h"
#include "base/process.h"
#include "stream/cascade.h"
#include "stream/feeders.h"
#include "stream/sinks/annotator.h"
#include "stream/sinks/map_writer.h"
#include "stream/sinks/snapshots.h"
#include "vision/postprocess/postprocessor.h"

namespace darter {
namespace {

constexpr Seconds kLongestWait{3600};
constexpr size_t kFewestForTheDevice = 8;  // Fewer JPEGs are done sooner on a core each.

void check(const RunOptions& options) {
  analytics::check(options.tracking);
  if (!(options.fps >= 0 && std::isfinite(options.fps))) {
    fail("cannot sample {:g} frames a second; give a positive rate", options.fps);
  }
  if (!(options.timeout.count() > 0 && options.timeout.count() <= kLongestWait.count())) {
    fail("a timeout of {:g} s is out of range; give more than 0, up to an hour", options.timeout.count());
  }
  const double start = options.start.count(), end = options.end.count();
  if (!(start >= 0 && (end == 0 || end > start)))
    fail("there is no time from {:g} s up to {:g} s; see --start and --end", start, end);
  if (options.range) {
    const auto [low, high] = *options.range;
    if (!std::isfinite(high - low) || static_cast<float>(low) == static_cast<float>(high))
      fail("the range {:g},{:g} is empty; give two different values", low, high);
  }
  if (!options.ca_file.empty() && access(options.ca_file.c_str(), R_OK) != 0) {
    fail("cannot read the certificates in {}: {}", options.ca_file, std::generic_category().message(errno));
  }
}

std::optional<vision::Selection> selection_for(const RunOptions& options, const vision::Traits& traits) {
  if (!options.min_score && !options.top_k && !options.classes) return std::nullopt;
  if (options.min_score && !(*options.min_score >= 0 && *options.min_score <= 1))
    fail("min_score is {}, but must be from 0 to 1", *options.min_score);
  constexpr int kMostResults = 1 << 30;
  if (options.top_k && *options.top_k < 1) fail("top_k is {}, but must be at least 1", *options.top_k);
  vision::Selection selection{options.min_score.value_or(traits.selection.min_score),
                              std::min(options.top_k.value_or(traits.selection.top_k), kMostResults),
                              traits.selection.classes};
  if (options.classes) {
    if (!traits.gives_boxes && !options.classes->empty()) fail("classes needs a model that gives boxes");
    selection.classes = vision::class_ids(*options.classes, traits.labels, traits.classes);
  }
  return selection;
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

size_t spare_bytes_of(const plan::Device& device) {
  constexpr size_t kShare = 16, kLeast = size_t{256} << 20;
  const std::optional<int> ordinal = device.capabilities().cuda_ordinal;
  return std::max(ordinal ? media::memory_of_gpu(*ordinal) / kShare : 0, kLeast);
}

}  // namespace

struct Pipeline::State {
  State(const std::string& model_path, const PipelineOptions& options)
      : cores(options.engine.threads > 0 ? options.engine.threads : usable_cores()),
        first(model_path, options),
        notes{text("device: {}, in {}", first.engine.device().name(), name_of(first.engine.precision()))},
        decoding(choose_decoder(options.decoder, first.engine.context(), notes)),
        pool(
            [this](size_t bytes) { return first.engine.device().allocate(bytes, plan::Residence::pinned); }) {
    decodes_jpegs &= options.decoder != Decoder::cpu;
    notes.insert(notes.end(), first.notes.begin(), first.notes.end());
  }

  const Process process;
  int cores;
  stream::Station first;
  std::vector<std::string> notes;
  media::DecoderOptions decoding;
  media::BufferPool pool;
  const media::BufferPool device_pool{
      [this](size_t bytes) { return first.engine.device().allocate(bytes, plan::Residence::device); }};
  const size_t spare_device_bytes = spare_bytes_of(first.engine.device());
  // The tests set DARTER_JPEG_KERNELS to run the device's code on a CPU.
  bool decodes_jpegs =
      first.engine.device().capabilities().cuda_ordinal || std::getenv("DARTER_JPEG_KERNELS");
  std::atomic<size_t> predictions = 0;  // That are under way.
};

struct Run::State {
  // It has no sources yet, and no threads.
  State(std::shared_ptr<Pipeline::State> owner, RunOptions options,
        const std::vector<stream::EntryPointer>& entries, size_t most_results)
      : pipeline(std::move(owner)) {
    using stream::Station;
    require_own(pipeline->process);
    Station& first = pipeline->first;
    const vision::Traits& traits = first.traits();
    check(options);
    options.tracking.track |= first.any([](const Station& model) { return model.every.count() > 0; });
    if (analytics::is_wanted(options.tracking) && !traits.gives_boxes)
      fail("tracks, lines and zones need a model that gives boxes");
    std::optional<vision::Selection> selection = selection_for(options, traits);

    const bool makes_maps = first.any([](const Station& model) {
      return model.traits().kind == TaskKind::depth || model.traits().kind == TaskKind::image;
    });
    std::vector<std::unique_ptr<stream::Sink>> sinks;
    const stream::Workshop workshop{first.scheduler, pipeline->cores};
    if (makes_maps && !options.output_dir.empty())
      sinks.push_back(std::make_unique<stream::MapWriter>(options, entries, workshop));
    if (!options.annotate.empty())
      sinks.push_back(std::make_unique<stream::Annotator>(options, entries, workshop));
    if (options.snapshots) {
      auto sink = std::make_unique<stream::Snapshots>(options.tracking, pipeline->pool);
      snapshots = sink.get();
      sinks.push_back(std::move(sink));
    }
    run = std::make_shared<stream::RunState>(
        std::move(options), std::move(sinks), most_results, [&first] { first.scheduler.wake(); },
        std::move(selection));
    if (!first.then.empty() || analytics::is_wanted(run->options.tracking))
      cascade = std::make_shared<stream::Cascade>(run, first);
  }

  ~State() {
    if (!process.is_forked()) {
      run->end();
      if (cascade) cascade->close();
    }
    process.abandon_in_child(feeders);
    process.abandon_in_child(cascade);
    process.abandon_in_child(run);
  }

  stream::FeedContext feed_context() const {
    const RunOptions& options = run->options;
    stream::Station& first = pipeline->first;
    stream::FeedContext context{run, first.scheduler, pipeline->pool, pipeline->decoding};
    if (cascade) context.client = cascade;
    context.clip_length = first.traits().clip_length;
    context.decoding.rendering = {options.range, options.auto_range, options.background};
    // NVDEC lends too few frames for a clip.
    context.decoding.host_frames =
        !options.annotate.empty() || options.keep_images || context.clip_length > 1 ||
        first.any([](const stream::Station& model) { return model.traits().needs_host_pictures; });
    context.device_pool = pipeline->device_pool;
    context.holds_frames_long = !first.then.empty();
    context.spare_device_bytes = pipeline->spare_device_bytes;
    const std::optional<vision::Recipe>& recipe = first.traits().smoothing_recipe;
    if (recipe && !context.decoding.host_frames && first.then.empty() && !options.snapshots) {
      context.decoding.rendering.shrinkage = [&recipe](int width, int height) {
        const vision::Size scaled = vision::place(*recipe, {width, height}).scaled;
        return std::min(1.0 * width / scaled.width, 1.0 * height / scaled.height);
      };
    }
    return context;
  }

  bool can_decode_on_device(const stream::FeedContext& context) const {
    return pipeline->decodes_jpegs && !context.decoding.host_frames && !run->options.snapshots;
  }

  // With `on_device`, it gives nothing for a picture that the CPU must decode.
  static std::optional<std::vector<Result>> predict(const std::shared_ptr<Pipeline::State>& pipeline,
                                                    const Image& image, const RunOptions& options,
                                                    bool on_device) {
    std::optional<State> state;
    std::vector<stream::Item> items;
    try {
      std::vector<Notice> unused;
      const std::vector<stream::EntryPointer> entries = stream::expand({image}, unused);
      const std::shared_ptr<stream::RunState> run = state.emplace(pipeline, options, entries, SIZE_MAX).run;
      run->add_source(entries[0]);
      const stream::FeedContext context = state->feed_context();
      if (!on_device) {
        items = stream::decode_pages(context, entries[0]);
      } else if (state->can_decode_on_device(context)) {
        items = stream::leave_to_the_batch(context, entries[0], pipeline->first.task->largest_batch());
      }
      // The run ends when the last item is gone.
      const std::shared_ptr<void> token(nullptr, [run](void* /*nothing*/) { run->end(); });
      for (stream::Item& item : items) {
        item.client = context.client;
        item.token = token;
      }
    } catch (const Error& error) {
      throw InputError(error.what());
    }
    const size_t count = items.size();
    pipeline->first.scheduler.submit(std::move(items));
    std::vector<Result> results;
    for (std::optional<Result> result; results.size() < count && (result = state->run->next());)
      results.push_back(std::move(*result));
    if (on_device && results.empty()) return std::nullopt;
    // Closing a sink may still fail.
    state->run->end();
    state->run->next();
    for (const Notice& notice : state->run->take_notices()) {
      if (notice.failed) throw InputError(notice.message);
    }
    return results;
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
  std::shared_ptr<stream::Cascade> cascade;
  stream::Snapshots* snapshots = nullptr;  // The run owns it.
  std::unique_ptr<stream::Feeders> feeders;
  const Process process;
  std::atomic<media::Clock::time_point> left_with_result{};
};

Pipeline::Pipeline(const std::string& model_path, const PipelineOptions& options)
    : state_(new State(model_path, options), [](State* state) {
        if (!state->process.is_forked()) delete state;
      }) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

std::vector<std::string> Pipeline::notes() const { return state_->notes; }
TaskKind Pipeline::task() const { return state_->first.traits().kind; }

std::vector<std::string> Pipeline::labels() const {
  constexpr int64_t kMostLabels = 1 << 20;
  const vision::Labels& labels = state_->first.traits().labels;
  std::vector<std::string> names(std::clamp<int64_t>(labels.count(), 0, kMostLabels));
  for (int id = 0; id < names.size(); ++id) names[id] = labels.of(id);
  return names;
}

Run Pipeline::run(const std::vector<Source>& sources, const RunOptions& options) {
  std::vector<Notice> notices;
  std::vector<stream::EntryPointer> entries = stream::expand(sources, notices);
  const stream::Station& first = state_->first;
  auto state = std::make_unique<Run::State>(state_, options, entries, 4 + 2 * first.task->largest_batch());
  stream::RunState& run = *state->run;
  if (!options.annotate.empty() && !vision::can_be_drawn(task()))
    notices.push_back(
        {options.annotate, "embeddings and raw outputs cannot be drawn, so the copies are bare; see --task"});
  for (Notice& notice : notices) run.notify(std::move(notice));
  // A source that is finished keeps the name of its output files, so that no other takes it.
  for (const stream::EntryPointer& entry : entries)
    entry->stopped = run.finished_frame(*entry) == std::numeric_limits<int64_t>::max();
  stream::FeedContext context = state->feed_context();
  if (state->can_decode_on_device(context) && entries.size() >= kFewestForTheDevice)
    context.jpeg_device = &state_->first.engine.context();
  state->feeders = std::make_unique<stream::Feeders>(std::move(context), state_->cores);
  state->feeders->add(entries);
  state->feeders->finish();
  return Run(std::move(state));
}

std::vector<Result> Pipeline::predict(const Image& image, const RunOptions& options) {
  require_own(state_->process);
  const auto count_down = [](std::atomic<size_t>* count) { --*count; };
  const std::unique_ptr<std::atomic<size_t>, decltype(count_down)> counted(&state_->predictions, count_down);
  const bool writes_files = !options.annotate.empty() || !options.output_dir.empty();
  if (++state_->predictions >= kFewestForTheDevice && state_->decodes_jpegs && !writes_files) {
    if (auto results = Run::State::predict(state_, image, options, true)) return std::move(*results);
  }
  return Run::State::predict(state_, image, options, false).value_or(std::vector<Result>{});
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

std::optional<Tensor> Run::snapshot() {
  require_own(state_->process);
  if (!state_->snapshots) fail("this run keeps no snapshots; set RunOptions::snapshots");
  return state_->snapshots->take();
}

void Run::cancel() {
  if (!state_->process.is_forked()) state_->run->end();
}

}  // namespace darter
