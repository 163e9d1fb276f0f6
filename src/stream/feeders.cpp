#include "stream/feeders.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "stream/files/player.h"

namespace darter::stream {
namespace {

using Kind = media::Location::Kind;

// Twice the seven decoders of a Hopper card, so that none idles while its thread does something else.
constexpr size_t kLargestCrew = 16;
constexpr size_t kMostDecoderThreads = 16;

bool is_surely_live(const media::Location& location) {
  return location.kind == Kind::stream || location.kind == Kind::camera ||
         (location.is_web() && media::names_a_web_stream(location.address));
}

}  // namespace

Feeders::Feeders(FeedContext context, int cores)
    : context_(std::move(context)), run_(*context_.run), cores_(cores) {}

Feeders::~Feeders() {
  // A thread that is ending may start another.
  for (std::unique_lock lock(mutex_); !threads_.empty(); lock.lock()) {
    std::list<std::future<void>> ending = std::exchange(threads_, {});
    lock.unlock();
  }
}

void Feeders::add(const std::vector<EntryPointer>& sources) {
  std::vector<size_t> tickets;
  for (const EntryPointer& source : sources) {
    run_.add_source(source);
    tickets.push_back(is_surely_live(source->location) ? 0 : pictures_.draw_ticket());
  }
  {
    const std::lock_guard lock(mutex_);
    possible_videos_ += sources.size();
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto open = [this, ticket = tickets[i], source = sources[i]] { identify(ticket, source); };
    if (is_surely_live(sources[i]->location)) {
      follow_camera(sources[i], [this, source = sources[i]] {
        return std::make_unique<media::Input>(context_.connect(*source));
      });
    } else if (sources[i]->location.kind == Kind::pipe) {
      start(open);
    } else {
      queue(openers_, open);
    }
  }
}

void Feeders::finish() {
  std::unique_lock lock(mutex_);
  finished_ = true;
  if (running_ > 0) return;
  lock.unlock();
  run_.end();
}

void Feeders::start(std::function<void()> work) {
  const auto thread = [this, work = std::move(work)] {
    work();
    std::unique_lock lock(mutex_);
    if (--running_ > 0 || !finished_) return;
    lock.unlock();
    run_.end();
  };
  std::unique_lock lock(mutex_);
  threads_.remove_if(
      [](const std::future<void>& done) { return done.wait_for(Seconds(0)) == std::future_status::ready; });
  ++running_;
  try {
    threads_.push_back(std::async(std::launch::async, thread));
  } catch (const std::system_error& error) {
    lock.unlock();
    run_.end(text("cannot start a thread for each source ({}); raise the limit on processes", error.what()));
    thread();  // It is quick now, and passes its ticket on.
  }
}

void Feeders::queue(Crew& crew, std::function<void()> work) {
  {
    const std::lock_guard lock(mutex_);
    crew.waiting.push_back(std::move(work));
    if (crew.threads == kLargestCrew) return;
    ++crew.threads;
  }
  start([this, &crew] {
    std::unique_lock lock(mutex_);
    for (; !crew.waiting.empty(); lock.lock()) {
      const std::function<void()> next = std::move(crew.waiting.front());
      crew.waiting.pop_front();
      lock.unlock();
      next();
    }
    --crew.threads;
  });
}

void Feeders::identify(size_t ticket, const EntryPointer& source) {
  thread_local std::string buffer;
  const std::string_view photo = source->stopped ? "" : media::read_photo(source->location, buffer);
  std::unique_ptr<media::Connection> connection;
  std::exception_ptr failure;
  bool may_be_a_camera = source->location.kind == Kind::http;
  try {
    if (photo.empty() && !source->image && !source->stopped) connection = context_.connect(*source);
  } catch (const std::exception& error) {
    failure = std::current_exception();
    may_be_a_camera &= dynamic_cast<const media::BrokenDownload*>(&error) == nullptr;
  }
  if (!failure && (!connection || connection->holds_picture())) {
    pictures_.feed(ticket, source, connection ? connection->picture() : photo);
    const std::lock_guard lock(mutex_);
    --possible_videos_;
    return;
  }
  if (connection) {
    hand_over(source, std::move(connection));
  } else if (may_be_a_camera) {
    follow_camera(source, [failure]() -> std::unique_ptr<media::Input> { std::rethrow_exception(failure); });
  } else {
    read(source, [&](const FeedContext& /*context*/) { std::rethrow_exception(failure); });
  }
  pictures_.give_up(ticket);
}

void Feeders::hand_over(const EntryPointer& source, std::unique_ptr<media::Connection> connection) {
  const bool has_end = source->location.kind == Kind::file || connection->states_its_size();
  if (has_end) {
    // An open connection must not wait in the queue, or their number would have no bound.
    const std::lock_guard lock(mutex_);
    if (players_.threads == kLargestCrew) connection.reset();
  }
  const auto open = [this, source, held = std::make_shared<decltype(connection)>(std::move(connection))] {
    return std::make_unique<media::Input>(*held ? std::move(*held) : context_.connect(*source));
  };
  if (source->location.kind == Kind::http && !has_end) return follow_camera(source, open);
  const auto play = [this, source, open] {
    read(source, [&](const FeedContext& context) {
      std::unique_ptr<media::Input> input = open();
      input->live() ? play_live(context, source, [&] { return std::move(input); })
                    : play_file(context, source, *input);
    });
  };
  has_end ? queue(players_, play) : start(play);
}

void Feeders::follow_camera(const EntryPointer& source,
                            std::function<std::unique_ptr<media::Input>()> first) {
  start([this, source, first = std::move(first)] {
    read(source, [&](const FeedContext& context) {
      media::check_protocol(source->location, context.access_for(*source));
      play_live(context, source, first);
    });
  });
}

void Feeders::read(const EntryPointer& source, const std::function<void(const FeedContext&)>& reading) {
  const media::PixelLimit limit(run_.options.max_pixels);
  FeedContext context = context_;
  {
    const std::lock_guard lock(mutex_);
    context.decoding.threads =
        static_cast<int>(std::clamp<size_t>(cores_ / possible_videos_, 1, kMostDecoderThreads));
    context.videos = static_cast<int>(std::min(possible_videos_, kLargestCrew));
  }
  try {
    if (!source->stopped) reading(context);
  } catch (const std::exception& error) {
    run_.fail_source(*source, error.what());
  }
  run_.end_source(*source);
  const std::lock_guard lock(mutex_);
  --possible_videos_;
}

}  // namespace darter::stream
