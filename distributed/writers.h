#pragma once

#include <map>

#include "distributed/world.h"
#include "params/store.h"

namespace quaver {

// Of the ranks that hold the same values of a parameter, one saves them. They take turns by size.
class Writers {
 public:
  Writers(const ParameterStore& parameters, const Mesh& mesh);

  // Among all ranks: who saves the piece or the shard that this one holds.
  int of_values(const Parameter& parameter) const { return ranks_.at(&parameter).values; }
  // And who saves what describes all of its pieces, like a scale.
  int of_summary(const Parameter& parameter) const { return ranks_.at(&parameter).summary; }

 private:
  struct Ranks {
    int values, summary;
  };

  std::map<const Parameter*, Ranks> ranks_;
};

}  // namespace quaver
