#include <cstdlib>

#include "engine/report/records.h"
#include "engine/report/report.h"
#include "tests/support/support.h"

// Any metrics.jsonl and scales.jsonl give a report, and a resume leaves no record past its step at the end.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const quaver::test::TempFolder folder;
  const quaver::test::CapturedLog log;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const auto metrics = folder.write(quaver::kMetricsName, text);
  folder.write(quaver::kScalesName, text);
  quaver::render_report({folder.path()});

  constexpr int64_t kResumedStep = 2;
  quaver::drop_records_after(metrics, kResumedStep);
  int64_t last_step = 0;
  quaver::read_records(metrics, [&](const quaver::Record& record) { last_step = quaver::step_of(record); });
  if (last_step > kResumedStep) std::abort();
  return 0;
}
