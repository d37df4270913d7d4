#include "tests/support/support.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/error.h"

namespace quaver::test {

namespace fs = std::filesystem;

fs::path source_path(const fs::path& relative) {
  // The variable serves test programs that were built on another machine.
  const char* moved = std::getenv("QUAVER_SOURCE_DIR");
  return fs::path(moved != nullptr ? moved : QUAVER_SOURCE_DIR) / relative;
}

std::optional<fs::path> shared_data(const std::string& name) {
  const char* folder = std::getenv("QUAVER_TEST_DATA");
  const fs::path path = (folder != nullptr ? fs::path(folder) : source_path("../shared/data")) / name;
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

std::string read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw Error("cannot read {}", path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

std::string input_error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  ADD_FAILURE() << "expected an InputError";
  return {};
}

TempFolder::TempFolder() {
  std::string pattern = fs::temp_directory_path() / "quaver-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot create {}", pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempFolder::write(const fs::path& name, std::string_view contents) const {
  fs::path path = path_ / name;
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(path, std::ios::binary) << contents)) throw Error("cannot write {}", path.string());
  return path;
}

}  // namespace quaver::test
