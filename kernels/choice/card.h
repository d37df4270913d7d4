#pragma once

#include <cstdint>

namespace quaver {

// What a GPU can run. All of it follows from the compute capability, so a card needs no entry in a list.
struct Card {
  static constexpr int kOldest = 80;

  int capability = 90;     // 89 for 8.9
  bool held_back = false;  // it is a Hopper that keeps to the rules of `capability`

  // It runs the kernels of kernels/cuda/sm90.
  constexpr bool sm90() const { return capability == 90; }
  constexpr bool has_fp8() const { return capability >= 89; }
  // cuBLASLt takes FP8 with a scale for each 128 elements.
  constexpr bool has_block_scales() const { return sm90(); }

  // The most that a block may have, static and dynamic together.
  constexpr int64_t shared_bytes() const {
    if (capability == 80 || capability == 87) return 163 << 10;
    return capability >= 90 && capability < 120 ? 227 << 10 : 99 << 10;
  }

  // Outside the arena: the CUDA context, loaded kernels, graphs and cuBLASLt's workspace. An H100 was
  // measured to take 720 MiB, and the others are allowed 1024 more.
  constexpr int64_t runtime_bytes() const { return int64_t{sm90() ? 720 : 720 + 1024} << 20; }

  // Its rules without anything that only Hopper has.
  constexpr Card portable() const { return sm90() ? Card{89, true} : *this; }

  bool operator==(const Card&) const = default;
};
constexpr Card kHopper;

}  // namespace quaver
