#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace quaver {

// The 64-bit XXH3 hash of all the bytes added so far, as `xxhsum -H3` computes it.
class Checksum {
 public:
  Checksum();
  ~Checksum();

  void add(std::span<const std::byte> bytes);
  std::uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace quaver
