quaver_library(test_support PUBLIC quaver_core GTest::gmock GTest::gtest)
target_compile_definitions(quaver_test_support PRIVATE QUAVER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
