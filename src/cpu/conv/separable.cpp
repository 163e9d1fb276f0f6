// A depthwise layer, with the pointwise layers before and after it where there are such. The wide tensors
// between them never leave the cache.
//
// A task takes a band of one image's output lines, and some panels of the wide channels: all of them if it
// projects. It goes down the band a few lines at a time. For each panel it expands the input lines that are
// new into that panel's ring [line][pixel][channel], and slides the window over the ring. Then it projects,
// or sums the new lines for the means that squeeze-and-excite starts from. A layer with several filters for
// each channel fills the ring with as many copies of that channel.
//
// Either pointwise layer may be in 8 bits. The window still slides over floats: it has so few products for
// each result that rounding its input would cost what integers save.
#include "cpu/conv/band_means.h"
#include "cpu/conv/packing.h"

namespace darter::cpu {
namespace {

int64_t wide_channels(const Layer& depthwise) { return depthwise.filters * depthwise.op.groups; }
// Enough rows for a product to reuse its weights, and few enough for a ring to stay close to the core.
int64_t lines_at_once(const Preparation& preparation, const Layer& depthwise) {
  const int64_t pixels = preparation.machine.kernels.panel > 16 ? 48 : 96;
  return std::min(ceil_div(pixels, depthwise.horizontal.output), depthwise.vertical.output);
}
// The input lines that so many output lines span.
int64_t reach(const Axis& axis, int64_t lines) {
  return (lines - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
}
int64_t ring_lines(const Preparation& preparation, const Layer& depthwise) {
  return std::min(reach(depthwise.vertical, lines_at_once(preparation, depthwise)), depthwise.vertical.input);
}

// Neighbouring bands both expand the lines between them. This many bands keep that below one part in `ratio`.
int64_t most_bands(const SeparableBlock& block, int64_t ratio) {
  const Axis& axis = block.depthwise.vertical;
  const int64_t shared = block.expand ? reach(axis, 1) - axis.stride : 0;
  return std::max<int64_t>(axis.output / std::max<int64_t>(ratio * shared / axis.stride, 1), 1);
}

// Whether the threads should share the lines, as the layers around do, and not the channels. Some repeated
// work costs less than moving the tensor between their caches.
bool shares_lines(const Preparation& preparation, const SeparableBlock& block) {
  return block.depthwise.images * most_bands(block, 3) >= preparation.threads;
}

// For each channel of a result in u8, with a vector to spare.
std::vector<float> steps_per_unit(const Preparation& preparation, const Layer& depthwise) {
  std::vector<float> factors = depthwise.y_factors >= 0
                                   ? preparation.graph().constant(depthwise.y_factors).floats()
                                   : std::vector<float>(wide_channels(depthwise), 1);
  for (float& factor : factors) factor /= depthwise.y_grid.step;
  factors.resize(factors.size() + preparation.machine.kernels.lanes);
  return factors;
}

class Separable {
 public:
  Separable(Preparation& preparation, const SeparableBlock& block)
      : block_(block),
        filters_(pack_depthwise(preparation, block.depthwise)),
        channels_(wide_channels(block.depthwise)),
        repeats_(static_cast<int>(block.depthwise.filters / block.depthwise.channels)),
        has_rings_(block.expand || repeats_ > 1),
        // Without rings, whole pixels are read in order.
        panel_(has_rings_ ? std::min<int64_t>(preparation.machine.kernels.panel, round_up(channels_, 16))
                          : channels_),
        lines_(lines_at_once(preparation, block.depthwise)),
        ring_lines_(ring_lines(preparation, block.depthwise)) {
    const Layer& layer = block.depthwise;
    const int64_t panels = ceil_div(channels_, panel_);
    panel_runs_ = Split::into(panels, block.project ? 1 : panels);
    const int64_t others = layer.images * panel_runs_.parts;
    const int64_t fewest =
        ceil_div<int64_t>(preparation.threads, shares_lines(preparation, block) ? layer.images : others);
    const int64_t cheap = std::min(ceil_div(preparation.wanted_tasks(), others), most_bands(block, 10));
    bands_ = Split::into(layer.vertical.output, std::max<int64_t>(cheap / fewest, 1) * fewest);

    if (has_rings_) {
      ring_floats_ = ring_lines_ * layer.horizontal.input * panel_;
      scratch_.reserve(ring_floats_ * panel_runs_.largest());
    }
    if (block.expand) {
      expand_ = Panels::direct(preparation, *block.expand);
      if (block.expand->converts_words())
        input_words_ = scratch_.reserve(ring_lines_ * layer.horizontal.input * channel_words(*block.expand));
    }
    const int64_t pixels = lines_ * layer.horizontal.output;
    if (block.project || layer.y_grid) filtered_ = scratch_.reserve(pixels * channels_);
    if (block.project) project_ = Panels::direct(preparation, *block.project);
    if (layer.y_grid) {
      steps_per_unit_ = steps_per_unit(preparation, layer);
      if (block.project) rounded_ = scratch_.reserve(pixels * channels_ / 4);
    }
    if (block.means >= 0) {
      means_.emplace(block.means, layer.images, bands_.parts, layer.output_pixels(), channels_);
      sums_ = scratch_.reserve(2 * panel_);
    }
  }

  int64_t tasks() const { return block_.depthwise.images * bands_.parts * panel_runs_.parts; }
  int64_t scratch_floats() const { return scratch_.floats; }
  const std::optional<BandMeans>& means() const { return means_; }

  void operator()(const Frame& frame, int64_t task) const {
    const Range panels = panel_runs_[take(task, panel_runs_.parts)];
    const int64_t band_index = take(task, bands_.parts);
    const Range band = bands_[band_index];
    const int64_t image = task;
    const Axis& axis = block_.depthwise.vertical;

    if (means_) std::fill_n(frame.scratch + sums_, panel_, 0.0F);
    Range fresh{0, 0};  // The input lines that the rings lack.
    for (int64_t line = band.begin; line < band.end; line += lines_) {
      const Range lines{line, std::min(line + lines_, band.end)};
      const int64_t top = line * axis.stride - axis.pad;
      fresh.begin = std::clamp(top, fresh.end, axis.input);
      fresh.end = std::clamp(top + reach(axis, lines.size()), fresh.begin, axis.input);
      const Source input = has_rings_ ? input_to_expand(frame, image, fresh) : Source{};
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const Destination ring{frame.scratch + (panel - panels.begin) * ring_floats_, panel_};
        if (has_rings_) expand(frame, input, fresh, panel, ring);
        slide(frame, image, lines, panel, ring);
      }
      if (project_) project(frame, image, lines);
      if (means_) add_to_sums(frame, image, lines, channels_of(panels.begin));
    }
    if (means_) means_->keep(image, band_index, channels_of(panels.begin), frame.scratch + sums_);
  }

 private:
  Range channels_of(int64_t panel) const {
    return {panel * panel_, std::min((panel + 1) * panel_, channels_)};
  }

  int64_t first_output(int64_t image, Range lines) const {
    return image * block_.depthwise.output_pixels() + lines.begin * block_.depthwise.horizontal.output;
  }

  Source input_to_expand(const Frame& frame, int64_t image, Range lines) const {
    const Layer& layer = block_.expand ? *block_.expand : block_.depthwise;
    const int64_t width = block_.depthwise.horizontal.input;
    const Source x =
        layer.x.source(frame).from((image * block_.depthwise.vertical.input + lines.begin) * width);
    if (!block_.expand || !layer.converts_words()) return x;
    const Destination words{frame.scratch + input_words_, channel_words(layer)};
    layer.convert_words(frame.kernels, x, lines.size() * width, words);
    return {words.data, words.pitch};
  }

  void expand(const Frame& frame, Source input, Range lines, int64_t panel, Destination ring) const {
    const int64_t width = block_.depthwise.horizontal.input;
    for (int64_t line = lines.begin; line < lines.end;) {
      const int64_t slot = line % ring_lines_;
      const int64_t count = std::min(lines.end - line, ring_lines_ - slot);
      const Source pixels = input.from((line - lines.begin) * width);
      if (expand_) {
        const Product product{.a = pixels,
                              .rows = count * width,
                              .depth = channel_words(*block_.expand),
                              .prefetch = !project_,
                              .epilogue = block_.expand->epilogue(frame, nullptr)};
        expand_->multiply_into(frame.kernels, product, 0, panel, ring.from(slot * width));
      } else {
        frame.kernels.repeat_groups(pixels, static_cast<int>(block_.depthwise.channels), repeats_,
                                    count * width, channels_of(panel).begin, channels_of(panel).size(),
                                    ring.from(slot * width));
      }
      line += count;
    }
  }

  void slide(const Frame& frame, int64_t image, Range lines, int64_t panel, Destination ring) const {
    const Layer& layer = block_.depthwise;
    const int64_t channel = panel * panel_;
    const int64_t first = first_output(image, lines);
    const Source whole = layer.x.source(frame).from(image * layer.vertical.input * layer.horizontal.input);
    const int64_t count = channels_of(panel).size();
    const Destination y = floats_of(frame, first, channels_of(panel));
    frame.kernels.depthwise({.sliding = {.vertical = layer.vertical,
                                         .horizontal = layer.horizontal,
                                         .channels = count,
                                         .x = has_rings_ ? Source{ring.data, ring.pitch} : whole,
                                         .first_line = lines.begin,
                                         .lines = lines.size(),
                                         .y = y},
                             .ring_lines = has_rings_ ? ring_lines_ : layer.vertical.input,
                             .prefetch = !has_rings_,
                             .group_size = static_cast<int>(layer.channels),
                             .weights = filters_->weights.get() + channel * layer.taps() * layer.channels,
                             .epilogue = layer.epilogue(frame, filters_->bias.data()).from(first, channel)});
    if (!layer.y_grid) return;
    const MixedRows steps =
        project_ ? MixedRows{frame.scratch + rounded_, channels_, layer.y_grid}
                 : MixedRows{frame.at<void>(layer.y.id), layer.y.pitch, layer.y_grid}.from(first);
    frame.kernels.scale_to_steps({y.data, y.pitch}, &steps_per_unit_[channel],
                                 lines.size() * layer.horizontal.output, count, steps.from(0, channel));
  }

  // Where the window's results go, from the output pixel `first` on.
  Destination floats_of(const Frame& frame, int64_t first, Range channels) const {
    if (block_.depthwise.y_grid) return {frame.scratch + filtered_, channels.size()};
    if (project_) return {frame.scratch + filtered_ + channels.begin, channels_};
    return block_.depthwise.y.destination(frame).from(first, channels.begin);
  }

  void project(const Frame& frame, int64_t image, Range lines) const {
    const Layer& layer = *block_.project;
    Product product{
        .a = {frame.scratch + (layer.op.integer ? rounded_ : filtered_), layer.x_words(channels_)},
        .rows = lines.size() * block_.depthwise.horizontal.output,
        .depth = channel_words(layer)};
    layer.aim(product, frame, first_output(image, lines));
    if (layer.converts_words()) {
      layer.convert_words(frame.kernels, product.a, product.rows, {frame.scratch + filtered_, product.depth});
      product.a = {frame.scratch + filtered_, product.depth};
    }
    for (int64_t panel = 0; panel < project_->count(); ++panel)
      project_->multiply(frame.kernels, product, 0, panel);
  }

  // A task that does not project has one panel.
  void add_to_sums(const Frame& frame, int64_t image, Range lines, Range channels) const {
    const Layer& layer = block_.depthwise;
    float* sums = frame.scratch + sums_;
    float* added = sums + panel_;
    frame.kernels.fold_columns(Fold::sum,
                               layer.y.source(frame).from(first_output(image, lines), channels.begin),
                               lines.size() * layer.horizontal.output, channels.size(), added);
    for (int64_t i = 0; i < channels.size(); ++i) sums[i] += added[i];
  }

  SeparableBlock block_;
  std::shared_ptr<const Packed> filters_;
  std::optional<Panels> expand_, project_;
  std::optional<BandMeans> means_;
  std::vector<float> steps_per_unit_;
  int64_t channels_;
  int repeats_;
  bool has_rings_;
  int64_t panel_, lines_, ring_lines_;
  Split bands_, panel_runs_;
  ScratchPlan scratch_;
  int64_t ring_floats_ = 0, input_words_ = 0, filtered_ = 0, rounded_ = 0, sums_ = 0;
};

}  // namespace

bool suits_depthwise(const Preparation& preparation, const Layer& layer) {
  const int lanes = preparation.machine.kernels.lanes;
  return !layer.op.integer && layer.op.groups > 1 && layer.filters % layer.channels == 0 &&
         layer.filters <= std::min(lanes, kWidestSlidingGroup) && lanes % layer.channels == 0;
}

bool suits_projection(const Preparation& preparation, const SeparableBlock& block, const Layer& project) {
  const Layer& layer = block.depthwise;
  const int64_t bytes = wide_channels(layer) * 4;
  const int64_t weights = 4 * (project.filters * channel_words(project) +
                               (block.expand ? wide_channels(layer) * channel_words(*block.expand) : 0));
  int64_t lines = lines_at_once(preparation, layer) * layer.horizontal.output * channel_words(project) * 4;
  if (block.expand || layer.filters > layer.channels)
    lines += ring_lines(preparation, layer) * layer.horizontal.input * bytes;
  // The weights of both products are used again every few lines, so they must stay in the cache. So must the
  // lines, unless the whole tensor, which would otherwise be written and read, does not fit either.
  const int64_t room = preparation.machine.cache_bytes / 2;
  const int64_t whole = layer.images * layer.output_pixels() * bytes;
  const bool fits = weights + lines <= room || (weights <= room && whole > room);
  return fits && shares_lines(preparation, block);
}

Operation prepare_separable(Preparation& preparation, const SeparableBlock& block) {
  const Separable separable(preparation, block);
  std::string name = block.depthwise.channels == 1 ? "depthwise" : "grouped";
  if (block.expand) name = "expand_" + name;
  if (block.project) name += "_project";
  if (block.means >= 0) name += "_mean";
  if (block.depthwise.y_grid && !block.project) name += "_quantise";
  if ((block.expand && block.expand->op.integer) || (block.project && block.project->op.integer))
    name += "_int8";
  Operation operation{name, separable.tasks(), separable.scratch_floats(), separable};
  if (const std::optional<BandMeans>& means = separable.means()) operation.finish = *means;
  return operation;
}

}  // namespace darter::cpu
