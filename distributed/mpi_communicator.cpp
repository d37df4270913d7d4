#include <mpi.h>

#include "core/convert.h"
#include "distributed/communicator.h"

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
        if (call.kind == Kind::all_reduce && size_of(call.tensor.dtype) == 2) {
          sum_in_fp32(call.tensor);
          continue;
        }
        in_mpi_pieces(call.tensor.bytes(), [&](int64_t first, int bytes) {
          start(call, call.tensor.data + first, bytes, pending);
        });
      }
      MPI_Waitall(static_cast<int>(pending.size()), pending.data(), MPI_STATUSES_IGNORE);
    });
  }

  // MPI has no 16-bit floats, so they travel as FP32 and their sum is rounded once.
  void sum_in_fp32(const Tensor& tensor) const {
    in_mpi_pieces(tensor.size(), [&](int64_t first, int count) {
      std::byte* data = tensor.data + first * size_of(tensor.dtype);
      std::vector<float> values(count);
      decode(data, tensor.dtype, values);
      MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_FLOAT, MPI_SUM,
                    MPI_Comm_f2c(world().mpi_handle()));
      encode(values, tensor.dtype, data);
    });
  }

  // Sends and receives only start, since two ranks may both send first.
  void start(const Collective& call, std::byte* data, int bytes, std::vector<MPI_Request>& pending) const {
    const bool doubles = call.reduction == Reduction::sum_of_doubles;
    const int count = bytes / (doubles ? 8 : 4);
    MPI_Datatype type = doubles ? MPI_DOUBLE : call.reduction == Reduction::max ? MPI_UINT32_T : MPI_FLOAT;
    MPI_Op op = call.reduction == Reduction::max ? MPI_MAX : MPI_SUM;
    MPI_Comm all = MPI_Comm_f2c(world().mpi_handle());
    switch (call.kind) {
      case Kind::all_reduce: MPI_Allreduce(MPI_IN_PLACE, data, count, type, op, all); break;
      case Kind::reduce:
        MPI_Reduce(call.rank == world().rank() ? MPI_IN_PLACE : data, data, count, type, op, call.rank, all);
        break;
      case Kind::broadcast: MPI_Bcast(data, bytes, MPI_BYTE, call.rank, all); break;
      case Kind::send: MPI_Isend(data, bytes, MPI_BYTE, call.rank, 1, all, &pending.emplace_back()); break;
      case Kind::receive: MPI_Irecv(data, bytes, MPI_BYTE, call.rank, 1, all, &pending.emplace_back()); break;
    }
  }
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(const World& world) {
  return std::make_unique<MpiCommunicator>(world);
}

}  // namespace quaver
