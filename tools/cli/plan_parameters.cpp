#include "tools/cli/plan_parameters.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

namespace quaver::cli {
namespace {

// "layers.3.mlp.up.weight" becomes "layers.*.mlp.up.weight".
std::string without_layer(std::string name) {
  constexpr std::string_view kLayers = "layers.";
  const std::size_t at = name.find(kLayers);
  if (at == std::string::npos) return name;
  const std::size_t first = at + kLayers.size();
  return name.replace(first, name.find('.', first) - first, "*");
}

void print_routes(const ParameterReport& report) {
  struct Group {
    int64_t elements = 0;
    std::map<std::string, std::vector<std::string>> names;  // by their pattern
  };
  std::map<std::pair<Route, std::string_view>, Group> groups;
  std::map<std::string, std::size_t> matches;
  for (const auto& [name, elements, replacement] : report.parameters) {
    Group& group = groups[{replacement.route, replacement.reason}];
    group.elements += elements;
    group.names[without_layer(name)].push_back(name);
    ++matches[without_layer(name)];
  }
  for (const auto& [kind, group] : groups) {
    fmt::print("{:<14}{} ({})\n", name_of(kind.first), group.elements, kind.second);
    for (const auto& [pattern, names] : group.names) {
      // A pattern stands only for all that it matches.
      fmt::print("  {}\n",
                 names.size() == matches[pattern] ? pattern : fmt::to_string(fmt::join(names, "\n  ")));
    }
  }
}

}  // namespace

JsonObject matrix_bytes_json(const MemoryPlan& plan) {
  const MatrixBytes& held = plan.report.held;
  if (held.elements == 0) return {};
  const auto each = [&](int64_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(held.elements);
  };
  const double sent = plan.sent_bytes[static_cast<std::size_t>(Payload::matrix_gradients)];
  return {{"master", each(held.master)},
          {"reduced_gradient", 0.0},  // every gradient is reduced into its own sum
          {"moments", each(held.moments)},
          {"gradient_sum", each(held.gradient_sum)},
          {"gemm_forms", each(held.gemm_forms)},
          {"gradient_sent", sent / static_cast<double>(plan.report.matrix_elements)}};
}

JsonObject routes_json(const ParameterReport& report) {
  JsonObject routes = JsonObject::array();
  for (const auto& [name, elements, replacement] : report.parameters) {
    routes.push_back({{"name", name},
                      {"elements", elements},
                      {"route", name_of(replacement.route)},
                      {"reason", replacement.reason}});
  }
  return routes;
}

void print_parameters(const MemoryPlan& plan) {
  if (const JsonObject bytes = matrix_bytes_json(plan); !bytes.is_null()) {
    const auto of = [&](const char* part) { return bytes[part].get<double>(); };
    fmt::print("bytes a parameter of a matrix\n");
    fmt::print("  state       {:.3g}: master {:.3g}, moments {:.3g}\n", of("master") + of("moments"),
               of("master"), of("moments"));
    fmt::print("  working     {:.3g}: gradient sum {:.3g}, the GEMMs' forms {:.3g}\n",
               of("gradient_sum") + of("gemm_forms"), of("gradient_sum"), of("gemm_forms"));
    if (of("gradient_sent") > 0) fmt::print("  sent a step {:.3g} of its gradient\n", of("gradient_sent"));
  }
  print_routes(plan.report);
}

}  // namespace quaver::cli
