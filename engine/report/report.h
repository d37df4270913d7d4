#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace quaver {

constexpr std::string_view kReportName = "report.html";

// One HTML page with the curves of these run folders overlaid. It needs no other file and no network.
std::string render_report(const std::vector<std::filesystem::path>& runs);

}  // namespace quaver
