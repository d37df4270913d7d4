#pragma once

#include <array>
#include <utility>

#include "distributed/world.h"
#include "kernels/device.h"

namespace quaver {

// The bytes that one rank sends, by Payload.
using Traffic = std::array<double, 5>;

// Puts a group's collectives on a device, as ops, and counts them. This class carries none, which serves the
// dry device and a single rank.
class Communicator : public Link {
 public:
  explicit Communicator(World world = {}) : world_(std::move(world)) {}

  const World& world() const { return world_; }
  int rank() const override { return world_.rank(); }
  int size() const override { return world_.size(); }

  // Queues the calls as one op. Those on absent tensors are skipped.
  void run(Device& device, Payload payload, std::vector<Collective> calls);

  // The traffic since the last call.
  Traffic take_traffic() { return std::exchange(traffic_, {}); }

 private:
  void carry(const Collectives& /*op*/) override {}

  World world_;
  Traffic traffic_{};
};

// Makes the communicator of a group of several ranks. All of them call it.
using Connect = std::function<std::unique_ptr<Communicator>(const World& group, Device& device)>;

std::unique_ptr<Communicator> make_mpi_communicator(const World& world);

// Gives this process its GPU, before it opens a device, and returns how many ranks use that GPU. Throws
// InputError if that is more than one and they may not share it.
int choose_gpu(const World& world, bool may_share);
// `device` is the GPU's, and outlives the communicator.
std::unique_ptr<Communicator> make_nccl_communicator(const World& world, Device& device);

}  // namespace quaver
