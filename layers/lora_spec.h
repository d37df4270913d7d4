#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "core/portable.h"

namespace quaver {

// The projections of a layer. Cross attention has a q, k, v and o too.
inline constexpr std::array kLoraTargets = {"q", "k", "v", "o", "gate", "up", "down"};
// The three pairs of QKV are one matrix, which must fit the widest norm.
constexpr int64_t kMostLoraRank = 2048;

// "layers.0.attention.out", for "layers.0.attention.out.weight".
inline std::string projection_of(const std::string& weight) { return weight.substr(0, weight.rfind('.')); }

// "o", for the same.
inline std::string lora_target_of(const std::string& weight) {
  const std::string projection = projection_of(weight);
  const std::string last = projection.substr(projection.rfind('.') + 1);
  return last == "out" ? "o" : last;
}

struct LoraSpec {
  int64_t rank = 0;  // 0 is off
  double alpha = 16;
  float dropout = 0;
  std::vector<std::string> targets;  // among kLoraTargets, and in their order
  bool merge = true;                 // wherever MergedAdapter can serve
  bool embeddings = false;           // the token embedding and the head are trained too, whole
  bool fp8_base = false;             // the device holds the frozen matrices in FP8 alone

  float scale() const { return static_cast<float>(alpha / static_cast<double>(rank)); }
  bool adapts(const std::string& weight) const {
    return rank > 0 && std::count(targets.begin(), targets.end(), lora_target_of(weight)) > 0;
  }
};

}  // namespace quaver
