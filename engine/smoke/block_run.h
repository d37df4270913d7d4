#pragma once

#include <string>
#include <vector>

#include "fp8/scale_table.h"

// One block of the sanity matrix, run forwards and backwards on random data.
namespace quaver::smoke {

enum class Block : uint8_t {
  layer_norm_linear,
  linear,
  layer_norm_mlp,
  pre_norm_layer,
  post_norm_layer,
  decoder_layer,
  amp_layer,  // FP32 parameters, and an arbitrary mask
  drop_path_layer,
  fused_qkv_layer,
  rotary_layer,    // gated, with a norm on each head, and a window
  parallel_layer,  // with one norm over all heads, and norms on its branches
};

struct Size {
  int64_t hidden;
  int64_t heads;
  int64_t sequence;
};

struct Subject {
  Block block;
  Size size;
  DType dtype;
  int64_t samples;
  bool frozen;  // no parameter has a gradient
};

struct Result {
  std::string name;
  std::vector<float> values;
  // What the residual connection alone would give, or empty. It is far larger than the block's own
  // part, and would hide its errors.
  std::vector<float> passed_through;
};

// Takes several steps, without calibration, so that the last one uses computed scales. Returns that
// step's output and gradients. The inputs and dropout depend on the subject alone.
std::vector<Result> run_block(Device& device, const Subject& subject, const Recipe& recipe,
                              const ScaleHooks& hooks = {});

}  // namespace quaver::smoke
