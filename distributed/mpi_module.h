#pragma once

#include <mpi.h>

#include "core/module.h"

namespace quaver {

// What Quaver uses of MPI. Only the module in mpi/ makes one, so the executable does not link MPI, and a
// single process runs where there is none.
struct MpiModule {
  decltype(&MPI_Init_thread) init_thread;
  decltype(&MPI_Finalize) finalize;
  decltype(&MPI_Comm_rank) comm_rank;
  decltype(&MPI_Comm_size) comm_size;
  decltype(&MPI_Comm_split) comm_split;
  decltype(&MPI_Comm_split_type) comm_split_type;
  decltype(&MPI_Comm_free) comm_free;
  decltype(&MPI_Allgather) allgather;
  decltype(&MPI_Allreduce) allreduce;
  decltype(&MPI_Reduce) reduce;
  decltype(&MPI_Bcast) bcast;
  decltype(&MPI_Send) send;
  decltype(&MPI_Recv) recv;
  decltype(&MPI_Isend) isend;
  decltype(&MPI_Irecv) irecv;
  decltype(&MPI_Waitall) waitall;
  // The standard lets these two be macros.
  MPI_Comm (*comm_f2c)(MPI_Fint);
  MPI_Fint (*comm_c2f)(MPI_Comm);

  // Open MPI's constants are addresses in its library.
  MPI_Comm world;
  MPI_Info no_info;
  MPI_Datatype byte, uint32, float32, float64;
  MPI_Op sum, max;
};

inline const MpiModule& mpi() {
  static const void* const loaded = load_module(
      "mpi", "several ranks need Open MPI's library, and the folder lib/quaver of the build or installation");
  return *static_cast<const MpiModule*>(loaded);
}

}  // namespace quaver
