#include "engine/io/tables.h"

#include "core/module.h"

namespace quaver {

const TableModule& table_module() {
  static const void* const loaded = load_module(
      "tables", "Parquet, Arrow and CSV files need the folder lib/quaver of the build or installation");
  return *static_cast<const TableModule*>(loaded);
}

}  // namespace quaver
