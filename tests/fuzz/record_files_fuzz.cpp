#include <cstdlib>

#include "core/error.h"
#include "engine/data/record.h"
#include "engine/data/record_file.h"
#include "tests/support/support.h"

// Any bytes, as CSV, TSV or JSON and perhaps compressed, are refused or give records of valid text.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace quaver;
  static const test::TempFolder folder;
  const std::string_view contents(reinterpret_cast<const char*>(bytes), size);
  // Parquet and Arrow are their library's to parse.
  if (contents.starts_with("PAR1") || contents.starts_with("ARROW1") || contents.starts_with("\xFF\xFF"))
    return 0;
  for (const char* name : {"a.csv", "a.tsv", "a.json"}) {
    try {
      data::for_each_record({folder.write(name, contents)}, {.on_bad_record = OnBadRecord::skip},
                            data::fields_of_records(), [](data::RecordFields& fields) {
                              if (!is_valid_utf8(data::read_record(fields, true).text)) std::abort();
                            });
    } catch (const InputError&) {
    }
  }
  return 0;
}
