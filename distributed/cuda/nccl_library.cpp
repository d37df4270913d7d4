#include "distributed/cuda/nccl_library.h"

#include <cuda_bf16.h>  // older NCCL headers declare ncclBfloat16 only after it
#include <dlfcn.h>
#include <nccl.h>

#include "core/error.h"
#include "distributed/libraries.h"

namespace quaver {
namespace {

// The first that can keep several communicators in one order.
constexpr int kLeastNccl = NCCL_VERSION(2, 26, 0);

int loaded_nccl() {
  int version = 0;
  QUAVER_NCCL(ncclGetVersion)(&version);
  return version;
}

// Before 2.9 the code had a digit less.
std::string nccl_text(int code) {
  const int major_unit = code < 10'000 ? 1000 : 10'000;
  return fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
}

}  // namespace

void* nccl_symbol(const char* name) {
  void* library = dlopen("libnccl.so.2", RTLD_NOW);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr)
    throw Error("NCCL cannot be loaded ({}): install it, or add its folder to LD_LIBRARY_PATH", dlerror());
  return symbol;
}

std::optional<std::string> nccl_obstacle() {
  try {
    if (loaded_nccl() >= kLeastNccl) return {};
    return fmt::format("NCCL is {}: install {} or later, or put its folder first in LD_LIBRARY_PATH",
                       nccl_text(loaded_nccl()), nccl_text(kLeastNccl));
  } catch (const Error& error) {
    return error.what();
  }
}

std::string nccl_version() {
  try {
    return nccl_text(loaded_nccl());
  } catch (const Error&) {
    return {};
  }
}

}  // namespace quaver
