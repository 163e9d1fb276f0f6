#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "base/format.h"
#include "cpu/teams.h"
#include "cpu/thread_pool.h"

namespace darter::cpu {
namespace {

// The counters are plain, so ThreadSanitizer also checks that each job happens after the one before.
TEST(ThreadPool, RunsEachTaskOnceInJobAfterJob) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads, false);
    std::vector<int> runs(40);
    std::vector<int> by_thread(threads);
    int expected = 0;
    for (int job = 0; job < 2000; ++job) {
      const int count = job % 41;
      std::fill(runs.begin(), runs.end(), 0);
      pool.run(count, [&](int64_t index, int thread) {
        ++runs[index];
        ++by_thread.at(thread);
      });
      ASSERT_EQ(std::count(runs.begin(), runs.begin() + count, 1), count);
      expected += count;
    }
    for (const int tasks : by_thread) expected -= tasks;
    EXPECT_EQ(expected, 0);
  }
}

TEST(ThreadPool, OthersTakeOverTheShareOfAStalledThread) {
  ThreadPool pool(2, false);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // The worker falls asleep.
  std::atomic<int> done = 0;
  pool.run(16, [&](int64_t index, int /*thread*/) {
    while (index == 0 && done < 15) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    ++done;
  });
  EXPECT_EQ(done, 16);
}

TEST(ThreadPool, HandsAnErrorToTheCallerAndGoesOn) {
  ThreadPool pool(3, false);
  EXPECT_THROW(pool.run(9, [](int64_t index, int /*thread*/) { fail("task {}", index); }), Error);
  std::atomic<int> done = 0;
  pool.run(9, [&](int64_t /*index*/, int /*thread*/) { ++done; });
  EXPECT_EQ(done, 9);
}

int allowed_cores() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return CPU_COUNT(&allowed);
}

TEST(ThreadPool, PinsItsThreadsAndLetsTheCallerGo) {
  const int before = allowed_cores();
  ThreadPool pool(3, true);
  {
    const ThreadPool::PinnedCaller pinned(pool);
    pool.run(30, [](int64_t /*index*/, int /*thread*/) { EXPECT_EQ(allowed_cores(), 1); });
  }
  EXPECT_EQ(allowed_cores(), before);
}

int process_threads() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return static_cast<int>(std::distance(begin(tasks), end(tasks)));
}

TEST(Teams, ShareTheirThreadsBetweenCallers) {
  constexpr int kCallers = 4, kWidth = 3, kRuns = 200, kTasks = 10;
  const int before = process_threads();
  Teams teams({.threads = kWidth, .cores = 2 * kWidth});
  std::atomic<int> done = 0, running = 0, most_running = 0;
  const auto call = [&] {
    for (int run = 0; run < kRuns; ++run) {
      const Teams::Turn turn(teams);
      const int now = ++running;
      if (now > most_running) most_running = now;
      turn.pool().run(kTasks, [&](int64_t /*index*/, int /*thread*/) { ++done; });
      --running;
    }
  };
  std::vector<std::thread> callers(kCallers);
  for (std::thread& caller : callers) caller = std::thread(call);
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(done, kCallers * kRuns * kTasks);
  EXPECT_LE(most_running, 2);
  // A joined thread may linger in the list for a moment.
  while (process_threads() > before + 2 * (kWidth - 1)) std::this_thread::yield();
}

TEST(Teams, ALongRunLetsAnotherIn) {
  Teams teams({.threads = 2, .cores = 2});
  std::atomic<bool> other_ran = false;
  Teams::Turn turn(teams);
  std::thread other([&] {
    const Teams::Turn own(teams);
    other_ran = true;
  });
  EXPECT_FALSE(other_ran);
  while (!other_ran) turn.give_way();
  other.join();
}

}  // namespace
}  // namespace darter::cpu
