#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace quaver {

// One HTML page with the curves of these run folders overlaid. It needs no other file and no network.
std::string render_report(const std::vector<std::filesystem::path>& runs);

}  // namespace quaver
