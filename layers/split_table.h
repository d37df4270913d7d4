#pragma once

#include "layers/step.h"
#include "params/parameter.h"

// Lookups in a table or a head whose rows are split among peers.
namespace quaver {

// The ids whose rows this rank holds.
IdRange own_ids(const Parameter& table);
// Runs the op that turns `ids` into places among those.
PlaceIds place_among_own(const Step& step, const Parameter& table, const Tensor& ids);

// This rank's term of the rows `ids`: those that it holds, and zeros for the others.
Tensor look_up_own(const Step& step, const Parameter& table, const Tensor& ids);
// Adds those rows of `dout` to `grad`, which is shaped like this rank's piece, and clears the others.
void add_to_own(const Step& step, const Parameter& table, const Tensor& ids, const Tensor& dout,
                const Tensor& grad);

}  // namespace quaver
