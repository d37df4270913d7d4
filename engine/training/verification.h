#pragma once

#include "distributed/world.h"
#include "engine/storage/checkpoint.h"

namespace quaver {

// The rank that verifies each file: the largest go first, each to the rank that has the fewest bytes.
std::vector<int> deal_files(const std::vector<Manifest::File>& files, int ranks);

// newest_checkpoint, with each one's files dealt among the ranks, since one could not read a large model's
// within the timeout. All ranks call it. Only the first one's `folder` counts, and only it gets the result.
std::optional<Checkpoint> find_checkpoint_together(const World& world, const std::filesystem::path& folder,
                                                   const Repair& repair);

}  // namespace quaver
