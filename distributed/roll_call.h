#pragma once

#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace quaver {

// Tells which ranks a wait is for. A rank that is blocked in a collective cannot send a message, so a thread
// of each keeps rewriting a file, its heartbeat, in a folder that all ranks see. A failure to is not
// reported.
class RollCall {
 public:
  struct Job {
    std::filesystem::path folder;    // made once its parent exists
    std::string name;                // tells this job's files from another's
    std::vector<std::string> hosts;  // by rank
    double timeout_s = 0;
  };

  RollCall(Job job, int rank);
  // Removes the file, and the folder with the last one.
  ~RollCall();

  // What the next heartbeats say: the last collective that this rank began, and whether it has waited long.
  void answer(const std::string& collective, bool waiting);
  // For a rank that is about to leave, so that the others do not take it for the cause.
  void give_up();
  // "rank 2 is dead, frozen, or slower than run.timeout_s. Rank 2, on HOST, ..."
  std::string missing() const;
  // Removes what earlier jobs have left. No other job may be using the folder.
  void forget_other_jobs() const;

 private:
  std::filesystem::path file_of(int rank) const;
  void beat();

  Job job_;
  int rank_;
  std::mutex mutex_;
  std::mutex file_mutex_;  // apart, so that a slow file system holds up no answer
  std::condition_variable ending_;
  bool ended_ = false;
  std::string collective_;
  std::string_view state_;
  std::thread thread_;
};

}  // namespace quaver
