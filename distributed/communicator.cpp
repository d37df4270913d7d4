#include "distributed/communicator.h"

#include "core/error.h"

namespace quaver {

void Communicator::run(Payload payload, std::vector<Collective> calls) {
  std::erase_if(calls, [](const Collective& call) { return !call.tensor; });
  if (world_.size() == 1 || calls.empty()) return;
  const auto index = static_cast<std::size_t>(payload);
  const double ring = 1 - 1.0 / world_.size();
  const std::array<double, 5> times_sent = {2 * ring, ring, ring, 1, 0};  // by Collective::Kind
  for (const Collective& call : calls) {
    if (!call.tensor.contiguous())
      throw Error("a collective needs a dense tensor: {}", call.tensor.describe());
    traffic_[index] +=
        times_sent[static_cast<std::size_t>(call.kind)] * static_cast<double>(call.tensor.bytes());
  }
  constexpr std::array kNames = {"the gradients", "the weights", "the loss and the amaxes", "the activations",
                                 "the gradients"};
  launch(kNames[index], calls);
}

void Communicator::aside(Device& device, SideWork work) {
  start_aside(device, pending_.emplace_back(std::move(work)));
}

void Communicator::rejoin() {
  if (pending_.empty()) return;
  await_aside();
  pending_.clear();
}

#ifndef QUAVER_HAS_NCCL
namespace {

[[noreturn]] void refuse_gpus() {
  throw InputError("this build has no NCCL, which several ranks on GPUs need: set NCCL_HOME and build again");
}

}  // namespace

int choose_gpu(const World& /*world*/, bool /*may_share*/) { refuse_gpus(); }
std::unique_ptr<Communicator> make_nccl_communicator(const World& /*world*/, Device& /*device*/) {
  refuse_gpus();
}
#endif

}  // namespace quaver
