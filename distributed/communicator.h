#pragma once

#include <array>
#include <deque>
#include <utility>

#include "distributed/world.h"
#include "kernels/device.h"

namespace quaver {

// What a collective carries, for counts and messages.
enum class Payload : uint8_t {
  gradients,
  weights,
  statistics,
  activations,
  matrix_gradients,  // of what the replacer can scale, at any level; `gradients` are the others
};
// The bytes that one rank sends, by Payload.
using Traffic = std::array<double, 5>;

enum class Reduction : uint8_t {
  sum,  // of FP32; in an all-reduce, of BF16 or FP16 too
  sum_of_doubles,
  max,  // of FP32 values that are not negative
};

// One call of a collective, in place on a dense tensor.
struct Collective {
  enum class Kind : uint8_t { all_reduce, reduce, broadcast, send, receive };

  Kind kind;
  Tensor tensor;
  int rank = 0;  // the root, or the peer
  Reduction reduction = Reduction::sum;
};

// Collectives on a device's tensors, in the order of that device's ops. This class only counts them, which
// serves the dry device and a single rank.
class Communicator {
 public:
  explicit Communicator(World world = {}) : world_(std::move(world)) {}
  virtual ~Communicator() = default;

  const World& world() const { return world_; }

  // Runs the calls as one group. Each rank lists them in the same order; those on absent tensors are skipped.
  void run(Payload payload, std::vector<Collective> calls);

  // Runs `work` beside `device`'s queue, after all that is queued so far and all earlier work. It puts its
  // ops on the queue that it is given, allocates nothing, and may run collectives. It is kept until `rejoin`,
  // and with it the tensors that it holds, so that the arena cannot hand out their memory while they are in
  // use.
  using SideWork = std::function<void(Device& queue)>;
  void aside(Device& device, SideWork work);
  // Makes the device's later ops wait for all such work.
  void rejoin();

  // The traffic since the last call. Reductions and broadcasts count as a ring's mean over the ranks.
  Traffic take_traffic() { return std::exchange(traffic_, {}); }

 private:
  virtual void launch(std::string_view /*awaited*/, const std::vector<Collective>& /*calls*/) {}
  // Without a second queue, the work runs in the device's own.
  virtual void start_aside(Device& device, const SideWork& work) { work(device); }
  virtual void await_aside() {}

  World world_;
  Traffic traffic_{};
  std::deque<SideWork> pending_;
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
