#include "engine/io/tables.h"

#include <dlfcn.h>

#include <filesystem>

#include "core/error.h"

namespace quaver {
namespace {

const TableModule* load_table_module() {
  namespace fs = std::filesystem;
  const fs::path name = "lib/quaver/libquaver_tables.so";
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path path = (fs::exists(folder / name) ? folder : folder.parent_path()) / name;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* symbol = library != nullptr ? dlsym(library, "quaver_table_module") : nullptr;
  if (symbol == nullptr) {
    throw Error("Parquet, Arrow and CSV files need the folder lib/quaver of the build or installation: {}",
                dlerror());
  }
  return static_cast<const TableModule*>(symbol);
}

}  // namespace

const TableModule& table_module() {
  static const TableModule* const loaded = load_table_module();
  return *loaded;
}

}  // namespace quaver
