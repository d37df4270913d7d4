#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "distributed/world.h"
#include "tests/support/mpirun.h"

namespace quaver::test {

// Starts the current test again under mpirun, where `body` runs on every rank.
inline void on_ranks(int ranks, const std::function<void(const World&)>& body) {
  if (launched_rank()) return body(World::join(60));
  const testing::TestInfo& info = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string command =
      fmt::format("{} /proc/{}/exe --gtest_brief=1 --gtest_filter={}.{}", fmt::join(mpirun(ranks), " "),
                  getpid(), info.test_suite_name(), info.name());
  EXPECT_EQ(std::system(command.c_str()), 0);
}

}  // namespace quaver::test
