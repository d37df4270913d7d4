#pragma once

#include <vector>

#include "layers/models/model_spec.h"

// The constant tables of position encodings.
namespace quaver {

// [sequence, head_dim]: each position's cosines, then its sines. A pair outside the rotary width has angle 0.
std::vector<float> rotary_angles(const ModelSpec& model, const RopeSpec& rope, int64_t sequence);

// The relative bias's bucket for a key `distance` places after its query.
int32_t relative_bucket(int64_t distance, bool bidirectional, int64_t buckets, int64_t max_distance);

}  // namespace quaver
