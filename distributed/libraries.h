#pragma once

#include <optional>
#include <string>

namespace quaver {

// Why several ranks cannot use GPUs here, with the remedy: NCCL is missing or too old. It needs no GPU.
std::optional<std::string> nccl_obstacle();
// "2.28.9", of the library that is loaded. Empty if there is none.
std::string nccl_version();

}  // namespace quaver
