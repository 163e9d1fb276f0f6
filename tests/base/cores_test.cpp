#include "base/cores.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/format.h"

namespace darter {
namespace {

TEST(Cores, FindsTheTightestQuota) {
  const std::filesystem::path root = testing::TempDir() + text("darter-groups-{}", getpid());
  const auto write = [&](const char* name, const char* content) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  };
  write("free/cpu.max", "max 100000\n");
  write("pod/cpu.max", "250000 100000\n");
  write("pod/job/cpu.max", "800000 100000\n");
  write("cpu/old/cpu.cfs_quota_us", "50000\n");
  write("cpu/old/cpu.cfs_period_us", "100000\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota_in_cores(root, "/free"), 0);
  EXPECT_EQ(quota_in_cores(root, "/pod/job"), 3);
  EXPECT_EQ(quota_in_cores(root, "/old"), 1);
  EXPECT_EQ(quota_in_cores(root / "pod", "/not/mounted"), 3);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace darter
