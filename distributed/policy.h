#pragma once

#include "distributed/world.h"
#include "params/store.h"

// Which data-parallel rank keeps what of each parameter, at a ZeRO level. Nothing else knows the levels.
//   1  Only a parameter's owner has its master and its rule's state. It receives the summed gradient, and
//      sends out the forms that ops read.
//   2  The gradient of a matrix that only GEMMs read goes to its owner after each pass.
//   3  Such a matrix, trained or frozen, comes from its owner for each GEMM.
// Tensors stay whole, so each keeps one scale, rounds as it does on one rank, and meets any rule's Needs. The
// largest are dealt first, each to the rank with the least so far.
namespace quaver {

// Sets the cuts of every placement, for this rank of `data`. Call it before the parameters are allocated.
void place_parameters(ParameterStore& parameters, const World& data, int zero);

// The first of `ranks` ranks that would own the most elements.
int fullest_owner(const ParameterStore& parameters, int ranks, int zero);

}  // namespace quaver
