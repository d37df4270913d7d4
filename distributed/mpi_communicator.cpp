#include <algorithm>

#include "core/convert.h"
#include "distributed/communicator.h"
#include "distributed/mpi_module.h"

namespace quaver {
namespace {

using Kind = Collective::Kind;

class MpiCommunicator final : public Communicator {
 public:
  using Communicator::Communicator;

 private:
  void carry(const Collectives& op) override {
    world().waiting_for(op.awaited(), [&] {
      std::vector<MPI_Request> pending;
      for (const Collective& call : op.calls) {
        if (!call.has_pieces()) start(call, pending);
        for (int peer = 0; call.has_pieces() && peer < size(); ++peer) start_piece(call, peer, pending);
      }
      mpi().waitall(static_cast<int>(pending.size()), pending.data(), MPI_STATUSES_IGNORE);
    });
  }

  Tensor piece_of(const Tensor& whole, int peer) const {
    return whole.reshaped(size(), whole.size() / size()).row_range(peer, 1);
  }

  // MPI's own calls of these kinds count in 32 bits, and its reduce-scatter moves the sum to the first piece.
  void start_piece(const Collective& call, int peer, std::vector<MPI_Request>& pending) const {
    const Tensor piece = piece_of(call.tensor, peer);
    if (call.source && peer == rank()) std::copy_n(call.source.data, piece.bytes(), piece.data);
    if (call.kind != Kind::all_to_all)
      return start({call.kind == Kind::all_gather ? Kind::broadcast : Kind::reduce, piece, peer}, pending);
    start({Kind::send, piece, peer}, pending);
    start({Kind::receive, piece_of(call.received, peer), peer}, pending);
  }

  void start(const Collective& call, std::vector<MPI_Request>& pending) const {
    if (call.reduces() && size_of(call.tensor.dtype) == 2) return sum_in_fp32(call);
    in_mpi_pieces(call.tensor.bytes(), [&](int64_t first, int bytes) {
      start_bytes(call, call.tensor.data + first, bytes, pending);
    });
  }

  // MPI has no 16-bit floats, so they travel as FP32 and their sum is rounded once.
  void sum_in_fp32(const Collective& call) const {
    const Tensor& tensor = call.tensor;
    in_mpi_pieces(tensor.size(), [&](int64_t first, int count) {
      std::byte* data = tensor.data + first * size_of(tensor.dtype);
      std::vector<float> values(count);
      decode(data, tensor.dtype, values);
      mpi().allreduce(MPI_IN_PLACE, values.data(), count, mpi().float32, mpi().sum,
                      mpi().comm_f2c(world().mpi_handle()));
      if (call.kind == Kind::all_reduce || call.rank == rank()) encode(values, tensor.dtype, data);
    });
  }

  // Sends and receives only start, since two ranks may both send first.
  void start_bytes(const Collective& call, std::byte* data, int bytes,
                   std::vector<MPI_Request>& pending) const {
    const bool doubles = call.reduction == Reduction::sum_of_doubles;
    const int count = bytes / (doubles ? 8 : 4);
    MPI_Datatype type = doubles                            ? mpi().float64
                        : call.reduction == Reduction::max ? mpi().uint32
                                                           : mpi().float32;
    MPI_Op op = call.reduction == Reduction::max ? mpi().max : mpi().sum;
    MPI_Comm all = mpi().comm_f2c(world().mpi_handle());
    switch (call.kind) {
      case Kind::all_reduce: mpi().allreduce(MPI_IN_PLACE, data, count, type, op, all); break;
      case Kind::reduce:
        mpi().reduce(call.rank == world().rank() ? MPI_IN_PLACE : data, data, count, type, op, call.rank,
                     all);
        break;
      case Kind::broadcast: mpi().bcast(data, bytes, mpi().byte, call.rank, all); break;
      case Kind::send:
        mpi().isend(data, bytes, mpi().byte, call.rank, 1, all, &pending.emplace_back());
        break;
      default: mpi().irecv(data, bytes, mpi().byte, call.rank, 1, all, &pending.emplace_back()); break;
    }
  }
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(const World& world) {
  return std::make_unique<MpiCommunicator>(world);
}

}  // namespace quaver
