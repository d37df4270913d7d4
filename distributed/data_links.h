#pragma once

#include <memory>

#include "distributed/communicator.h"

namespace quaver {

// A counting communicator if there is no `connect`, or no other rank.
std::unique_ptr<Communicator> connect_group(const World& group, Device& device, const Connect& connect);

// The communicators among the data-parallel ranks. A scaled parameter travels in two stages, since an
// all-to-all between hosts gets only one port's rate: among the ranks of a host, and among those that have
// the same place in theirs. All else takes a ring through all ranks, which uses every port.
class DataLinks {
 public:
  // Without `staged`, nothing will travel in stages.
  DataLinks(const Mesh& mesh, Device& device, const Connect& connect, bool staged);

  // This rank's shard of what travels in stages. The shards of one place in the hosts lie side by side.
  static int staged_shard(const Mesh& mesh) {
    return mesh.host.rank() * mesh.across.size() + mesh.across.rank();
  }

  Communicator& all() const { return *all_; }
  // If a host has all of the ranks or only one, the first stage takes them all, and the second has one rank.
  Communicator& first_stage() const { return first_ ? *first_ : *all_; }
  Communicator& second_stage() const { return *second_; }

  // `calls` are all-gathers of shards in staged order, whose tensors have a multiple of the ranks as rows.
  void gather_in_stages(Device& device, Payload payload, std::vector<Collective> calls) const;

  Traffic take_traffic() const;

 private:
  std::unique_ptr<Communicator> all_;
  std::unique_ptr<Communicator> first_;
  std::unique_ptr<Communicator> second_ = std::make_unique<Communicator>();
};

}  // namespace quaver
