#include "core/module.h"

#include <dlfcn.h>

#include <filesystem>

#include "core/error.h"

namespace quaver {

const void* load_module(std::string_view name, std::string_view need) {
  namespace fs = std::filesystem;
  const fs::path file = fmt::format("lib/quaver/libquaver_{}.so", name);
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path path = (fs::exists(folder / file) ? folder : folder.parent_path()) / file;
  const std::string symbol_name = fmt::format("quaver_{}_module", name);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* symbol = library != nullptr ? dlsym(library, symbol_name.c_str()) : nullptr;
  if (symbol == nullptr) throw Error("{}: {}", need, dlerror());
  return symbol;
}

}  // namespace quaver
