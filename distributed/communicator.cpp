#include "distributed/communicator.h"

#include "core/error.h"

namespace quaver {

void Communicator::run(Device& device, Payload payload, std::vector<Collective> calls) {
  std::erase_if(calls, [](const Collective& call) { return !call.tensor; });
  if (size() == 1 || calls.empty()) return;
  const Op op = Collectives{this, payload, std::move(calls)};
  device.run(op);
  traffic_[static_cast<std::size_t>(payload)] += std::get<Collectives>(op).sent_bytes();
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
