#pragma once

#include <cstdint>
#include <string>

// Quantities as people read them.
namespace quaver {

std::string format_bytes(std::int64_t bytes);  // 512 B, 1.50 GiB
std::string format_count(double count);        // 950, 12.3k, 124M
std::string format_duration(double seconds);   // 42s, 3m05s, 2h10m

}  // namespace quaver
