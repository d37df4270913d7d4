#pragma once

#include "distributed/communicator.h"

namespace quaver::test {

// MPI, with the slowest side queue that is allowed: its work runs only when the device waits for it. The
// plain one is the fastest, and a GPU's lies between them.
class LateCommunicator final : public Communicator {
 public:
  explicit LateCommunicator(const World& world) : Communicator(world), mpi_(make_mpi_communicator(world)) {}

  bool busy() const { return !waiting_.empty(); }

 private:
  void launch(std::string_view /*awaited*/, const std::vector<Collective>& calls) override {
    mpi_->run(Payload::gradients, calls);
  }
  // It takes no copy, which would keep the work's tensors alive.
  void start_aside(Device& device, const SideWork& work) override {
    waiting_.emplace_back([&device, &work] { work(device); });
  }
  void await_aside() override {
    for (const std::function<void()>& work : std::exchange(waiting_, {})) work();
  }

  std::unique_ptr<Communicator> mpi_;
  std::vector<std::function<void()>> waiting_;
};

}  // namespace quaver::test
