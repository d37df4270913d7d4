#pragma once

#include <filesystem>
#include <string>

namespace quaver {

// Tells which ranks a wait is for. A rank that is blocked in a collective cannot send a message, so it leaves
// a file in a folder that all ranks see. Those with no file are the ones that never arrived.
class RollCall {
 public:
  RollCall(std::filesystem::path folder, int rank, int ranks)
      : folder_(std::move(folder)), rank_(rank), ranks_(ranks) {}

  // Whether this rank has been waiting for long. A failure to say so is not reported.
  void answer(bool waiting);
  // "rank 2 is", "ranks 2 and 5 are", or "another rank is" if the files do not tell.
  std::string missing() const;

 private:
  std::filesystem::path folder_;
  int rank_;
  int ranks_;
  bool answered_ = false;
};

}  // namespace quaver
