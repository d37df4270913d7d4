#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/devices/devices.h"

namespace quaver::test {

// Whether a test can use a GPU. With QUAVER_REQUIRE_GPU=1, having none fails the test.
inline bool has_gpu() {
  const std::optional<std::string> obstacle = cuda_unavailable();
  const char* required = std::getenv("QUAVER_REQUIRE_GPU");
  if (obstacle && required != nullptr && std::string_view(required) == "1")
    ADD_FAILURE() << "QUAVER_REQUIRE_GPU is 1, but " << *obstacle;
  return !obstacle;
}

}  // namespace quaver::test

// Leaves the function, a test's body or its SetUp, where there is no GPU. The test counts as skipped, unless
// has_gpu has failed it.
#define QUAVER_NEED_GPU()                                    \
  if (!quaver::test::has_gpu()) {                            \
    if (testing::Test::HasFailure()) FAIL() << "no GPU";     \
    GTEST_SKIP() << quaver::cuda_unavailable().value_or(""); \
  }
