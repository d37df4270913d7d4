#pragma once

#include <string>
#include <vector>

namespace quaver::test {

// The start of a command that runs on `ranks` ranks, whatever the user and the number of cores. Naming the
// transports saves probing for others, and Open MPI never frees some of its memory.
inline std::vector<std::string> mpirun(int ranks) {
  return {"env",
          "ASAN_OPTIONS=detect_leaks=0",
          "QUAVER_THREADS=1",
          "OMPI_MCA_pml=ob1",
          "OMPI_MCA_btl=self,vader,tcp",
          "OMPI_MCA_btl_vader_single_copy_mechanism=none",
          "OMPI_MCA_mpi_yield_when_idle=1",
          "OMPI_MCA_odls_base_sigkill_timeout=0",
          "mpirun",
          "--allow-run-as-root",
          "--oversubscribe",
          "--bind-to",
          "none",
          "-np",
          std::to_string(ranks)};
}

}  // namespace quaver::test
