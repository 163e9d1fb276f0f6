#include <gtest/gtest.h>

#include "media/buffer_pool.h"
#include "media/ffmpeg.h"
#include "stream/packet_queue.h"
#include "stream/scheduler.h"

namespace darter::stream {
namespace {

using Numbers = std::vector<int64_t>;

constexpr Seconds kHour{3600};

std::shared_ptr<RunState> make_run(size_t most_results = 100) {
  return std::make_shared<RunState>(std::vector<Entry>(1), RunOptions{}, most_results);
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
  unread->deliver({});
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
