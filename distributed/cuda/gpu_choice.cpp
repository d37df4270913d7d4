#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/error.h"
#include "core/log.h"
#include "distributed/communicator.h"
#include "distributed/libraries.h"
#include "distributed/surroundings.h"
#include "kernels/cuda/runtime.h"
#include "kernels/cuda/survey.h"

namespace quaver {
namespace {

void warn_of_surroundings(const World& world, bool sees_only_its_gpu) {
  Surroundings own = own_surroundings();
  own.sees_only_its_gpu = sees_only_its_gpu;
  const GpuSurvey found = cuda::survey(true);
  own.settings["NCCL"] = nccl_version();
  own.settings["cuDNN"] =
      fmt::format("{}.{}.{}", found.cudnn / 10'000, found.cudnn % 10'000 / 100, found.cudnn % 100);
  own.settings["the driver's CUDA"] = fmt::format("{}.{}", found.driver / 1000, found.driver % 1000 / 10);
  const std::vector<Surroundings> all = gather_surroundings(world, own);
  if (!world.leads()) return;
  for (const std::string& warning : launch_warnings(all)) log::warn("{}", warning);
}

// Two communicators can deadlock unless every GPU starts their calls in one order. This makes it the host's,
// which `plan --ranks` checks.
void order_communicators() {
  constexpr const char* kVariable = "NCCL_LAUNCH_ORDER_IMPLICIT";
  setenv(kVariable, "1", 0);
  if (std::string_view(std::getenv(kVariable)) != "1")
    log::warn("{} is not 1, so the collectives of two groups may wait for each other for ever", kVariable);
}

}  // namespace

// GPUs are told apart by their ids, since a scheduler may show each rank one GPU of its own.
int choose_gpu(const World& world, bool may_share) {
  if (const std::optional<std::string> obstacle = nccl_obstacle())
    throw InputError("several ranks on GPUs need NCCL, but on {} {}", host_name(), *obstacle);
  int visible = 0;
  cuda::check(cudaGetDeviceCount(&visible), "cudaGetDeviceCount");
  cudaDeviceProp gpu{};
  cuda::check(cudaGetDeviceProperties(&gpu, world.local_rank() % visible), "cudaGetDeviceProperties");
  const std::vector<cudaUUID_t> ids = world.gather(gpu.uuid, "the choice of GPUs");
  const auto users = static_cast<int>(std::count_if(ids.begin(), ids.end(), [&](const cudaUUID_t& id) {
    return std::memcmp(&id, &gpu.uuid, sizeof id) == 0;
  }));
  if (users > 1 && !may_share) {
    throw InputError(
        "{} ranks run on this host, and they see {} GPU{}: start fewer, or let them share with --set "
        "parallel.share_gpus=true",
        world.local_size(), visible, visible == 1 ? "" : "s");
  }
  warn_of_surroundings(world, visible == 1 && users == 1);
  order_communicators();
  if (world.sum(users, "the choice of GPUs") > world.size()) {
    // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
    setenv("NCCL_HOSTID", fmt::format("quaver-{}", world.rank()).c_str(), 1);
    setenv("NCCL_IB_DISABLE", "1", 0);
    if (world.local_size() == world.size()) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  }
  cuda::check(cudaSetDevice(world.local_rank() % visible), "cudaSetDevice");
  return users;
}

}  // namespace quaver
