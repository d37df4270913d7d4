#include <cuda_bf16.h>  // older NCCL headers declare ncclBfloat16 only after it
#include <nccl.h>

#include "core/error.h"
#include "distributed/communicator.h"
#include "distributed/cuda/nccl_library.h"
#include "kernels/cuda/cuda_device.h"

namespace quaver {
namespace {

using Kind = Collective::Kind;

struct Nccl {
  decltype(&ncclGetUniqueId) unique_id = QUAVER_NCCL(ncclGetUniqueId);
  decltype(&ncclCommInitRank) init = QUAVER_NCCL(ncclCommInitRank);
  decltype(&ncclCommDestroy) destroy = QUAVER_NCCL(ncclCommDestroy);
  decltype(&ncclCommAbort) abort = QUAVER_NCCL(ncclCommAbort);
  decltype(&ncclCommGetAsyncError) async_error = QUAVER_NCCL(ncclCommGetAsyncError);
  decltype(&ncclGetErrorString) error_text = QUAVER_NCCL(ncclGetErrorString);
  decltype(&ncclGetLastError) last_error = QUAVER_NCCL(ncclGetLastError);
  decltype(&ncclGroupStart) group_start = QUAVER_NCCL(ncclGroupStart);
  decltype(&ncclGroupEnd) group_end = QUAVER_NCCL(ncclGroupEnd);
  decltype(&ncclAllReduce) all_reduce = QUAVER_NCCL(ncclAllReduce);
  decltype(&ncclReduce) reduce = QUAVER_NCCL(ncclReduce);
  decltype(&ncclBroadcast) broadcast = QUAVER_NCCL(ncclBroadcast);
  decltype(&ncclReduceScatter) reduce_scatter = QUAVER_NCCL(ncclReduceScatter);
  decltype(&ncclAllGather) all_gather = QUAVER_NCCL(ncclAllGather);
  decltype(&ncclSend) send = QUAVER_NCCL(ncclSend);
  decltype(&ncclRecv) receive = QUAVER_NCCL(ncclRecv);
};

// What a call reduces, and the bytes of one.
std::pair<ncclDataType_t, std::size_t> element_of(const Collective& call) {
  if (call.reduction == Reduction::sum_of_doubles) return {ncclFloat64, 8};
  if (call.reduction == Reduction::max) return {ncclUint32, 4};
  if (call.tensor.dtype == DType::bf16) return {ncclBfloat16, 2};
  if (call.tensor.dtype == DType::f16) return {ncclFloat16, 2};
  return {ncclFloat32, 4};
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const World& ranks, Device& device) : Communicator(ranks), device_(device) {
    ncclUniqueId id{};
    if (ranks.leads()) check(nccl_.unique_id(&id));
    id = ranks.gather(id, "NCCL's address").front();
    ranks.waiting_for("NCCL to connect",
                      [&] { check(nccl_.init(&handle_, ranks.size(), id, ranks.rank())); });
    ranks.set_probe(this, [this]() -> std::optional<std::string> {
      ncclResult_t status = ncclSuccess;
      nccl_.async_error(handle_, &status);
      if (status == ncclSuccess || status == ncclInProgress) return std::nullopt;
      return describe(status);
    });
  }

  ~NcclCommunicator() override {
    world().set_probe(this, {});
    const auto close = std::uncaught_exceptions() > 0 ? nccl_.abort : nccl_.destroy;
    world().waiting_for("NCCL to close", [&] { close(handle_); });
  }

 private:
  // A status is only a class of errors.
  std::string describe(ncclResult_t status) const {
    const std::string_view cause = nccl_.last_error(handle_);
    return fmt::format("NCCL failed for rank {}, on {}: {}{}{}", world().job_rank(rank()), host_name(),
                       nccl_.error_text(status), cause.empty() ? "" : ": ", cause);
  }
  void check(ncclResult_t status) const {
    if (status != ncclSuccess) throw Error("{}", describe(status));
  }

  // NCCL itself keeps one communicator's calls in order across the device's two streams.
  void carry(const Collectives& op) override {
    world().waiting_for(op.awaited(), [&] {
      check(nccl_.group_start());
      for (const Collective& call : op.calls) check(queue(call));
      check(nccl_.group_end());
    });
  }

  ncclResult_t queue(const Collective& call) const {
    cudaStream_t stream = cuda::stream_of(device_);
    void* data = call.tensor.data;
    const std::size_t bytes = call.tensor.bytes();
    const auto [type, width] = element_of(call);
    const std::size_t count = bytes / width;
    const ncclRedOp_t op = call.reduction == Reduction::max ? ncclMax : ncclSum;
    const std::size_t piece = bytes / size();
    void* own = call.source ? call.source.data : call.tensor.data + rank() * piece;
    switch (call.kind) {
      case Kind::all_reduce: return nccl_.all_reduce(data, data, count, type, op, handle_, stream);
      case Kind::reduce: return nccl_.reduce(data, data, count, type, op, call.rank, handle_, stream);
      case Kind::broadcast: return nccl_.broadcast(data, data, bytes, ncclUint8, call.rank, handle_, stream);
      case Kind::send: return nccl_.send(data, bytes, ncclUint8, call.rank, handle_, stream);
      case Kind::receive: return nccl_.receive(data, bytes, ncclUint8, call.rank, handle_, stream);
      case Kind::reduce_scatter:
        return nccl_.reduce_scatter(data, own, piece / width, type, op, handle_, stream);
      case Kind::all_gather: return nccl_.all_gather(own, data, piece, ncclUint8, handle_, stream);
      case Kind::all_to_all: return exchange(call, piece, stream);
    }
    return ncclInvalidArgument;
  }

  // NCCL's own call for this needs version 2.28.
  ncclResult_t exchange(const Collective& call, std::size_t piece, cudaStream_t stream) const {
    for (int peer = 0; peer < size(); ++peer) {
      check(nccl_.send(call.tensor.data + peer * piece, piece, ncclUint8, peer, handle_, stream));
      check(nccl_.receive(call.received.data + peer * piece, piece, ncclUint8, peer, handle_, stream));
    }
    return ncclSuccess;
  }

  Nccl nccl_;
  Device& device_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(const World& world, Device& device) {
  return std::make_unique<NcclCommunicator>(world, device);
}

}  // namespace quaver
