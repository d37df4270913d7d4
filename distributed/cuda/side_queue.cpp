#include "distributed/cuda/side_queue.h"

#include <type_traits>

#include "core/error.h"
#include "kernels/cuda/ops.h"

namespace quaver::cuda {
namespace {

template <typename T, typename... Others>
constexpr bool kOneOf = (std::is_same_v<T, Others> || ...);

[[noreturn]] void refuse(std::string_view what) { throw Error("{} cannot run on the side queue", what); }

void order(cudaStream_t earlier, cudaStream_t later) {
  check(cudaStreamWaitEvent(later, record_event(earlier).get()), "cudaStreamWaitEvent");
}

}  // namespace

// With the higher priority, its small kernels need not wait for all blocks of a GEMM to start.
SideQueue::SideQueue(cudaStream_t main) : main_(main) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest), "cudaStreamCreate");
  stream_ = {stream, cudaStreamDestroy};
}

void SideQueue::follow_main() const { order(main_, stream()); }
void SideQueue::hold_up_main() const { order(stream(), main_); }

void SideQueue::upload(const Tensor& /*tensor*/, const void* /*source*/) { refuse("an upload"); }
void SideQueue::download(const Tensor& /*tensor*/, void* /*destination*/) { refuse("a download"); }
std::shared_ptr<std::byte> SideQueue::acquire(int64_t /*bytes*/) { refuse("an allocation"); }

void SideQueue::launch(const Op& op, const Tensor& /*scratch*/) {
  std::visit(
      [&]<typename Concrete>(const Concrete& concrete) {
        if constexpr (kOneOf<Concrete, Zero, Recast, ChangeMeta, Pack, AddPackets>) {
          cuda::run(Launch{.stream = stream()}, concrete);
          check(cudaGetLastError(), "an op of the side queue");
        } else {
          refuse(concrete.label());
        }
      },
      op);
}

}  // namespace quaver::cuda
