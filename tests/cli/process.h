#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/support.h"

namespace quaver::test {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

// The executable that was built with this test program.
std::string quaver_path();

struct Outcome {
  int status = 0;  // 128 plus the signal's number, if one ended the process
  std::string out;
  std::string err;
};

// A child process that sees no GPU. It is killed if it outlives this object or the test program.
class Process {
 public:
  Process(const Words& command, const std::filesystem::path& working_folder);
  ~Process();

  // Polls until the condition holds. Throws if the process ends first.
  void wait_until(const std::function<bool()>& condition);
  void signal(int number) const;
  Outcome wait();

 private:
  bool reap(int options);

  TempFolder streams_;
  pid_t id_ = 0;
  std::optional<int> status_;
};

}  // namespace quaver::test
