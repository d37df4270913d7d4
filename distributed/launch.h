#pragma once

#include <optional>
#include <string>
#include <vector>

namespace quaver {

// What the environment says of this process's peers. Variables may be stale or missing, so MPI has the last
// word.
struct Launch {
  struct Claim {
    std::string variable;
    int size = 0;
  };

  std::optional<int> rank;    // if there may be peers
  std::vector<Claim> claims;  // of more than one rank

  // Throws InputError if there are claims, and none is the number of ranks that MPI connects.
  void require_size(int connected) const;
};

Launch find_launch();

}  // namespace quaver
