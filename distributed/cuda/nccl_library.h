#pragma once

namespace quaver {

// NCCL is loaded on first use, so that a single process neither needs it nor pays for it. Throws Error.
void* nccl_symbol(const char* name);

}  // namespace quaver

#define QUAVER_NCCL(name) reinterpret_cast<decltype(&(name))>(quaver::nccl_symbol(#name))
