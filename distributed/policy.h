#pragma once

#include "distributed/world.h"
#include "params/store.h"

// What each data-parallel rank keeps of each parameter, at a ZeRO level. Nothing else knows the levels.
//   1  It has one shard of the master and of its rule's state. It receives that shard of the summed gradient,
//      and sends out that shard of the new weight.
//   2  Of a matrix that only GEMMs read, it keeps only that shard of the gradient, even between passes.
//   3  And of such a matrix itself, trained or frozen, which it gathers for each pass of its layer.
// Shards are equal runs of rows. What has fewer rows than there are ranks, like every vector, stays whole on
// all.
namespace quaver {

// Sets every placement's cut, for this rank of `mesh.data`. Call it before the parameters are allocated, with
// the same precision.
void place_parameters(ParameterStore& parameters, const Precision& precision, const Mesh& mesh, int zero);

}  // namespace quaver
