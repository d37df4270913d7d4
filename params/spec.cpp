#include "params/spec.h"

#include "core/random.h"

namespace quaver {

std::vector<Part> ParameterSpec::named_tensors() const {
  if (saved_whole) return {{.name = name, .size = outputs()}};
  return parts;
}

std::vector<int64_t> ParameterSpec::shape_of(const Part& part) const {
  if (is_vector()) return {part.size};
  return {part.size, cols};
}

uint64_t key_for(uint64_t seed, std::string_view name) {
  for (const char letter : name) seed = random_u64(seed, 0, static_cast<unsigned char>(letter));
  return seed;
}

}  // namespace quaver
