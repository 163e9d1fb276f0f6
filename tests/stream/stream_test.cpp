#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "media/buffer_pool.h"
#include "media/ffmpeg.h"
#include "stream/feeders.h"
#include "stream/packet_queue.h"
#include "stream/run_state.h"
#include "stream/scheduler.h"
#include "stream/timeline.h"
#include "stream/trace.h"

namespace darter::stream {
namespace {

using Numbers = std::vector<int64_t>;

constexpr Seconds kHour{3600};

std::shared_ptr<RunState> make_run(size_t most_results = 100) {
  return std::make_shared<RunState>(RunOptions{}, std::vector<std::unique_ptr<Sink>>{}, most_results, [] {});
}

Item make_item(int64_t number, Seconds age = {}) {
  static const uint8_t kPixel[3] = {};
  return {.frame = {.host_block = kPixel, .arrived = media::after(Clock::now(), -age)}, .number = number};
}

Numbers take_numbers(Scheduler& scheduler) {
  std::vector<Item> batch = scheduler.take_batch();
  Numbers numbers;
  for (const Item& item : batch) numbers.push_back(item.number);
  scheduler.release(std::move(batch), {});
  return numbers;
}

TEST(Scheduler, TakesFromEachChannelInTurnAcrossBatches) {
  Scheduler scheduler(4, {});
  for (const int first : {10, 20, 30}) {
    const auto channel = scheduler.open(make_run());
    for (int i = 0; i < (first == 20 ? 1 : 4); ++i) scheduler.push(*channel, make_item(first + i));
  }
  EXPECT_EQ(take_numbers(scheduler), (Numbers{10, 20, 30, 11}));
  EXPECT_EQ(take_numbers(scheduler), (Numbers{31, 12, 32, 13}));
  EXPECT_EQ(take_numbers(scheduler), (Numbers{33}));
}

TEST(Scheduler, SubmittedItemsFillTheirBatchesWhileTheDeviceIsBusy) {
  Scheduler scheduler(64, {}, {32, 16, 8});
  scheduler.submit(std::vector<Item>(40));
  std::vector<Item> first = scheduler.take_batch();
  EXPECT_EQ(first.size(), 32);
  auto second = std::async(std::launch::async, [&] { return scheduler.take_batch(); });
  EXPECT_EQ(second.wait_for(Seconds(0.05)), std::future_status::timeout);
  scheduler.submit(std::vector<Item>(50));
  std::vector<Item> taken = second.get();
  EXPECT_EQ(taken.size(), 58);

  scheduler.submit(std::vector<Item>(3));
  auto third = std::async(std::launch::async, [&] { return scheduler.take_batch(); });
  scheduler.release(std::move(first), {});
  EXPECT_EQ(third.wait_for(Seconds(0.05)), std::future_status::timeout);
  scheduler.release(std::move(taken), {});
  EXPECT_EQ(third.get().size(), 3);
}

TEST(Scheduler, WaitsForMoreFramesUntilTheBudgetIsSpent) {
  constexpr Seconds kBudget{0.05};
  Scheduler scheduler(8, kBudget);
  const auto start = Clock::now();
  scheduler.push(*scheduler.open(make_run()), make_item(1));
  EXPECT_EQ(take_numbers(scheduler), (Numbers{1}));
  EXPECT_GE(Seconds(Clock::now() - start).count(), 0.99 * kBudget.count());
}

TEST(Scheduler, DoesNotWaitOnceEveryCameraHasGivenAFrame) {
  Scheduler scheduler(8, kHour);
  for (const int number : {1, 2}) scheduler.offer(*scheduler.open(make_run()), make_item(number));
  EXPECT_EQ(take_numbers(scheduler), (Numbers{1, 2}));
}

TEST(Scheduler, DropsTheOldestLiveFrames) {
  Scheduler scheduler(1, {});
  const auto channel = scheduler.open(make_run());
  int dropped = 0;
  for (int number = 0; number < 10; ++number) dropped += scheduler.offer(*channel, make_item(number, kHour));
  EXPECT_EQ(dropped, 6);
  EXPECT_EQ(take_numbers(scheduler), (Numbers{6}));
}

TEST(Scheduler, ARunThatIsNotReadHoldsUpNoOther) {
  Scheduler scheduler(4, {});
  const auto unread = make_run(1);
  unread->accept({.source = std::make_shared<Entry>()}, {}, {});
  scheduler.push(*scheduler.open(unread), make_item(1));
  scheduler.push(*scheduler.open(make_run()), make_item(2));
  EXPECT_EQ(take_numbers(scheduler), (Numbers{2}));
}

TEST(PacketQueue, StartsAtAKeyframeAndSkipsToOneWhenBehind) {
  // A packet each 0.3 s, whose size is its number, and a keyframe among every three.
  const auto start = Clock::now();
  PacketQueue queue(Seconds(1));
  for (size_t number = 1; number <= 8; ++number) {
    const auto arrived = media::after(start, number * Seconds(0.3));
    queue.put(
        {.data = media::own(av_packet_alloc()), .bytes = number, .key = number % 3 == 0, .arrived = arrived},
        0);
  }
  const PacketQueue::Element first = queue.take().value();
  EXPECT_EQ(first.packet.bytes, 6);
  EXPECT_EQ(first.dropped_before, 3);
  EXPECT_EQ(queue.take().value().dropped_before, 0);
}

TEST(Timeline, GoesByArrivalWithoutTimestamps) {
  Timeline timeline(true);
  const auto start = Clock::now();
  for (const double seconds : {0.0, 0.2, 0.4, 1.4})
    EXPECT_NEAR(timeline.place(std::nullopt, media::after(start, Seconds(seconds)), false), seconds, 1e-6);
}

TEST(Timeline, NeverFallsAndOutlastsAnyOneWildTimestamp) {
  constexpr double kStep = 0.04;
  constexpr int kFrames = 100;
  const auto start = Clock::now();
  for (const bool live : {true, false}) {
    for (const double error : {-9e4, -30.0, -1.0, -0.1, 0.1, 0.9, 3.0, 9e4}) {
      if (!live && error > 0) continue;  // A file may have a real gap.
      Timeline timeline(live);
      double time = 0;
      for (int frame = 0; frame <= kFrames; ++frame) {
        const double stamp = frame * kStep + (frame == 20 ? error : 0);
        const double next = timeline.place(stamp, media::after(start, Seconds(frame * kStep)), false);
        EXPECT_GE(next, std::exchange(time, next)) << error;
      }
      EXPECT_NEAR(time, kFrames * kStep, 1e-6) << error;
    }
  }
}

TEST(Trace, KeepsOnlyItsLastTwoFiles) {
  constexpr size_t kLimit = 4000;
  const std::string path = testing::TempDir() + "darter_trace.json";
  Trace trace(path, Clock::now(), kLimit);
  for (int i = 0; i < 1000; ++i) trace.add("decode", 1, "decoder", Clock::now(), Seconds(1), 1);
  trace.close();
  for (const std::string& file : {path, path + ".1"}) {
    std::ifstream stream(file);
    const std::string events(std::istreambuf_iterator<char>(stream), {});
    EXPECT_LT(events.size(), 2 * kLimit);
    EXPECT_TRUE(events.starts_with("[{") && events.ends_with("}]\n") &&
                events.find("decoder") != events.npos);
    std::filesystem::remove(file);
  }
}

TEST(Feeders, TakeAndLoseSourcesWhileTheRestRun) {
  Scheduler scheduler(1, {});
  const auto run = make_run();
  const media::BufferPool pool([](size_t bytes) {
    return std::shared_ptr<std::byte>(new std::byte[bytes], std::default_delete<std::byte[]>());
  });
  const auto pass_one = [&] {
    std::vector<Item> batch = scheduler.take_batch();
    run->accept(batch.at(0), {.source = batch[0].source->location.name}, {});
    scheduler.release(std::move(batch), {});
    return run->next().value().source;
  };
  const uint8_t pixel[3] = {};
  const auto picture = [&](const char* name) { return Image{pixel, 1, 1, 0, ChannelOrder::rgb, name}; };
  const std::string silent = testing::TempDir() + "darter_silent_pipe";
  std::filesystem::remove(silent);
  ASSERT_EQ(mkfifo(silent.c_str(), 0600), 0);
  std::vector<Notice> notices;
  Feeders feeders({run, scheduler, pool, {}}, 2);

  const std::vector<EntryPointer> first = expand({picture("first"), "absent.png", silent}, notices);
  feeders.add(first);
  EXPECT_EQ(pass_one(), "first");
  run->stop_source(*first.back());
  feeders.add(expand({picture("later")}, notices));
  EXPECT_EQ(pass_one(), "later");
  feeders.finish();
  EXPECT_FALSE(run->next());
  notices = run->take_notices();
  ASSERT_EQ(notices.size(), 1);
  EXPECT_EQ(notices[0].source, "absent.png");
  std::filesystem::remove(silent);
}

TEST(BufferPool, ReusesBlocksOfSimilarSize) {
  int allocations = 0;
  const media::BufferPool pool([&](size_t bytes) {
    ++allocations;
    return std::shared_ptr<std::byte>(new std::byte[bytes], std::default_delete<std::byte[]>());
  });
  for (const size_t bytes : {1'000'000, 990'000, 1'010'000}) pool.take(bytes);
  EXPECT_EQ(allocations, 1);
  const auto held = pool.take(1'000'000);
  EXPECT_NE(pool.take(1'000'000), held);
}

TEST(Location, RedactsSecretsAndNothingElse) {
  const std::pair<const char*, const char*> kCases[] = {
      {"rtsp://me:secret@host:554/a", "rtsp://me:***@host:554/a"},
      {"rtsp://me:se@cr:et@host/a", "rtsp://me:***@host/a"},
      {"rtsp://me:se/cr#et@host/a", "rtsp://me:***@host/a"},
      {"rtsp://me:12/34@host/a", "rtsp://me:***@host/a"},
      {"rtsp://me:12#34@host:554/a", "rtsp://me:***@host:554/a"},
      {"rtsp://me@work.example:secret@[::1]:554", "rtsp://me@work.example:***@[::1]:554"},
      {"http://host/a?user=me&PassWord=x=y&size=2", "http://host/a?user=me&PassWord=***&size=2"},
      {"rtsp://host/user=me_password=secret_channel=1", "rtsp://host/user=me_password=***"},
      {"http://host:8080/logo@2x.png", "http://host:8080/logo@2x.png"},
      {"http://[::1]:80/a", "http://[::1]:80/a"},
      {"me:too@home/key=1.png", "me:too@home/key=1.png"},
  };
  for (const auto& [url, shown] : kCases) EXPECT_EQ(media::redact(url), shown);
}

}  // namespace
}  // namespace darter::stream
