#include "distributed/libraries.h"

namespace quaver {

#ifndef QUAVER_HAS_NCCL
std::optional<std::string> nccl_obstacle() { return "this build has no NCCL: set NCCL_HOME and build again"; }
std::string nccl_version() { return {}; }
#endif

}  // namespace quaver
