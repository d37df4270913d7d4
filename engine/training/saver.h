#pragma once

#include <future>

#include "distributed/world.h"
#include "engine/storage/checkpoint.h"

namespace quaver {

// Saves a job's checkpoints in the background. On several ranks each writes the files of its own share, and
// once all have, the first adds the manifest and gives the folder its name. All ranks make the same calls.
class Saver {
 public:
  // `bytes` is the size of a whole checkpoint. Nothing else writes to `folder`.
  Saver(World world, const std::filesystem::path& folder, int64_t keep, bool keeps_best, int64_t bytes);

  // See CheckpointWriter.
  // `shared_bytes` of a checkpoint are written once a run, and `are_written` if that is past.
  void check_room(int64_t saves, int64_t shared_bytes, bool are_written);
  void trust(const Checkpoint& checkpoint);
  std::optional<int64_t> link_best(int64_t step);
  // Waits for the previous save, which releases its memory, and then takes this rank's share and starts.
  void save(const std::function<Snapshot()>& take_share);
  std::filesystem::path folder_of(int64_t step) const;
  // Takes a save further if that needs no waiting, and throws if it has failed. Ranks talk only on their
  // main threads, so a save by several needs this call, or `wait`, to end.
  void advance();
  // Returns on the first rank once the last save is on disk.
  void wait();

 private:
  // Waits for every rank's files, and starts to complete their checkpoint.
  void collect_shares();

  World world_;
  std::filesystem::path folder_;
  int64_t bytes_;
  std::optional<CheckpointWriter> writer_;  // on the first rank
  int64_t step_ = 0;
  std::future<std::vector<Manifest::File>> share_;  // valid until it is collected
};

}  // namespace quaver
