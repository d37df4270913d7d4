#include "distributed/launch.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "core/error.h"

namespace quaver {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  int value = 0;
  if (text == nullptr || std::from_chars(text, text + std::strlen(text), value).ec != std::errc{}) return {};
  return value;
}

}  // namespace

void Launch::require_size(int connected) const {
  if (claims.empty() || std::ranges::count(claims, connected, &Claim::size) > 0) return;
  throw InputError(
      "{} is {}, and MPI connects {}: start the ranks with Open MPI's mpirun, or srun --mpi=pmix",
      claims.front().variable, claims.front().size, connected);
}

Launch find_launch() {
  // A batch script has no SLURM_STEP_NUM_TASKS without srun. Users set the last pair themselves, and forget
  // it.
  constexpr std::array<std::pair<const char*, const char*>, 4> kVariables = {
      {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
       {"PMI_RANK", "PMI_SIZE"},
       {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
       {"RANK", "WORLD_SIZE"}}};
  Launch launch;
  bool is_counted = false;
  for (const auto& variables : kVariables) {
    const std::optional<int> rank = number_in(variables.first);
    const std::optional<int> size = number_in(variables.second);
    if (!rank || !size) continue;
    if (*size > 1) launch.claims.push_back({variables.second, *size});
    if (*size > 1 && !launch.rank) launch.rank = rank;
    // mpirun may run inside any other launcher, and none inside it.
    if (&variables == &kVariables.front()) return launch;
    is_counted = is_counted || &variables != &kVariables.back();
  }
  // PMIx gives a rank, and no size.
  if (const std::optional<int> rank = number_in("PMIX_RANK"); rank && (launch.rank || !is_counted))
    launch.rank = rank;
  return launch;
}

}  // namespace quaver
