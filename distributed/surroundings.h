#pragma once

#include <sched.h>

#include <map>
#include <string>
#include <vector>

#include "distributed/world.h"

namespace quaver {

// What the launcher and the host have given a rank that drives a GPU.
struct Surroundings {
  std::string host;
  cpu_set_t processors{};  // that it may run on
  int cores = 0;           // that those are threads of
  bool sees_only_its_gpu = false;
  std::map<std::string, std::string> settings;  // NCCL's variables, and the versions of libraries
};

// This process's host, processors and NCCL_ variables.
Surroundings own_surroundings();
std::vector<Surroundings> gather_surroundings(const World& world, const Surroundings& own);

// What will slow the ranks or keep NCCL from connecting them, each once, with its remedy.
std::vector<std::string> launch_warnings(const std::vector<Surroundings>& by_rank);

}  // namespace quaver
