#pragma once

#include <string_view>

namespace quaver {

// Loads lib/quaver/libquaver_NAME.so of the build or installation, and returns its quaver_NAME_module. A run
// that uses no module needs none of its libraries. `need` starts the error if it cannot be loaded.
const void* load_module(std::string_view name, std::string_view need);

}  // namespace quaver
