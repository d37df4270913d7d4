#pragma once

#include "core/portable.h"

// The small structs that live in device memory, so that a recorded step needs nothing from the host.
namespace quaver {

// One FP8 tensor's scale. cuBLASLt wants the address of scale_inv 16-byte aligned.
struct alignas(16) ScaleSlot {
  float scale_inv = 1;
  float scale = 1;
  float amax = 0;        // the largest magnitude cast since the last update; NaN counts as infinity
  float range_used = 0;  // at the last update, amax * scale over the type's maximum; above 1 it clipped
};

// What differs between micro-batches, besides their tokens.
struct MicroBatchState {
  uint64_t dropout_key = 0;   // from the seed and the step
  uint32_t first_sample = 0;  // within the step's whole batch
  float target_weight = 1;    // one over the number of targets in the step's whole batch
};

struct StepState {
  // Summed during a step.
  double loss_sum = 0;
  double grad_squares = 0;

  // Carried from step to step, and saved in checkpoints.
  int32_t step = 0;     // steps finished, skipped ones included
  int32_t updates = 0;  // steps that changed the weights
  int32_t skipped_in_a_row = 0;
  int32_t steps_at_loss_scale = 0;
  float loss_scale = 1;
  float usual_loss = 0;  // running means, which define a spike
  float usual_grad_norm = 0;

  // The results of the last step.
  int32_t skipped = 0;
  float loss = 0;
  float grad_norm = 0;
  float lr = 0;
  float grad_multiplier = 1;   // undoes the loss scale and clips
  float first_correction = 1;  // Adam's 1 / (1 - beta^updates)
  float second_correction = 1;
};

}  // namespace quaver
