#include "engine/report/report.h"

#include <gmock/gmock.h>

#include <cmath>

#include "engine/report/records.h"
#include "engine/report/run_summary.h"
#include "tests/support/support.h"

namespace quaver::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(RunSummary, ThinsALongRunAndKeepsItsSpikes) {
  const TempFolder folder;
  std::string lines;
  for (int64_t step = 1; step <= 1200; ++step) {
    const auto value = static_cast<float>(step);
    lines += format_record(StepMetrics{step, value, step == 3 ? 99.0F : 1.0F, NAN, value, step % 500 == 0});
    if (step % 400 == 0) lines += format_record(Evaluation{step, std::abs(value - 700)});
  }
  folder.write("metrics.jsonl", lines);

  const RunSummary run = summarize_run(folder.path());
  EXPECT_EQ(run.last_step, 1200);
  EXPECT_EQ(run.skipped_steps, 2);
  EXPECT_EQ(run.final_loss, 1194.5F);
  EXPECT_EQ(run.final_val_loss, 500);
  EXPECT_EQ(run.best_val_loss, 100);
  EXPECT_EQ(run.median_tokens_per_s, 601);
  ASSERT_EQ(run.loss.size(), 600);
  EXPECT_EQ(run.loss[1].step, 4);
  EXPECT_EQ(run.loss[1].value, 3.5F);
  EXPECT_EQ(run.grad_norm[1].value, 99);
  EXPECT_TRUE(run.lr.empty());
}

TEST(RunSummary, ThinsByStepSoThatAMissingValueShiftsNoPoint) {
  const TempFolder folder;
  std::string lines;
  for (int64_t step = 1; step <= 1500; ++step)
    lines += format_record(StepMetrics{step, step == 2 ? NAN : static_cast<float>(step)});
  folder.write("metrics.jsonl", lines);

  const Curve loss = summarize_run(folder.path()).loss;
  ASSERT_EQ(loss.size(), 375);
  EXPECT_EQ(loss[1].step, 8);
  EXPECT_EQ(loss[1].value, 6.5F);
}

TEST(RunSummary, GivesTheTotalsAtTheStepOfEachPoint) {
  const TempFolder folder;
  std::string lines = format_record(Evaluation{0, 9});
  for (int64_t step = 1; step <= 1000; ++step)
    lines += format_record(
        StepMetrics{.step = step, .totals = {{10 * step, 0.5 * static_cast<double>(step), 1}}, .mfu = 0.25F});
  folder.write("metrics.jsonl", lines);

  const RunSummary run = summarize_run(folder.path());
  ASSERT_EQ(run.elapsed_s.size(), run.loss.size());
  EXPECT_EQ(run.elapsed_s[2].step, 6);
  EXPECT_EQ(run.elapsed_s[2].value, 3);
  EXPECT_EQ(run.tokens.back().value, 10000);
  EXPECT_EQ(run.val_loss.at(0).step, 0);
  EXPECT_THAT(render_report({folder.path()}),
              AllOf(HasSubstr(R"("seconds":[[2,1],[4,2],)"), HasSubstr(R"("mfu":[[2,0.25],)")));
}

TEST(RunSummary, GroupsScalesByLayerAndRanksWhatClipped) {
  const TempFolder folder;
  folder.write("metrics.jsonl", format_record(StepMetrics{.step = 2}));
  folder.write(
      "scales.jsonl",
      format_record(ScaleSample{1, {{"layers.10.up.input", 1, 0.5F}, {"layers.10.down.input", 1, 3}}}) +
          format_record(ScaleSample{2, {{"layers.10.up.input", 1, 1}, {"head.grad", 1, NAN}}}));

  const RunSummary run = summarize_run(folder.path());
  EXPECT_THAT(run.scale_columns, ElementsAre(1, 2));
  ASSERT_EQ(run.scale_rows.size(), 2);
  EXPECT_EQ(run.scale_rows[0].layer + " " + run.scale_rows[0].kind, "layers.10 input");
  EXPECT_THAT(run.scale_rows[0].range_used, ElementsAre(3, 1));
  EXPECT_EQ(run.scale_rows[1].layer + " " + run.scale_rows[1].kind, "head grad");
  EXPECT_THAT(run.scale_rows[1].range_used, ElementsAre(-1, INFINITY));
  ASSERT_EQ(run.clipped.size(), 2);
  EXPECT_EQ(run.clipped[0].name, "head.grad");
  EXPECT_EQ(run.clipped[1].name, "layers.10.down.input");
  EXPECT_EQ(run.clipped[1].worst.step, 1);
}

TEST(Report, NamesCannotBecomeMarkup) {
  const TempFolder folder;
  const auto run =
      folder.write("<img src=x>\"\xff{0}/metrics.jsonl", format_record(StepMetrics{.step = 1})).parent_path();
  folder.write(run / "scales.jsonl", format_record(ScaleSample{1, {{"</script><b>.input", 1, 2}}}));
  EXPECT_THAT(render_report({run}),
              AllOf(HasSubstr("\\u003cimg src=x>\\\"\uFFFD{0}"), HasSubstr("\\u003c/script>\\u003cb>"),
                    Not(HasSubstr("<img")), Not(HasSubstr("<b>"))));
}

TEST(Report, NamesEachPrecisionAndOnlyTheSettingsThatDiffer) {
  const TempFolder folder;
  const auto run_with = [&](const std::string& name, const std::string& fp8) {
    folder.write(name + "/config.yaml",
                 "run:\n  dir: " + name + "\n  seed: 1\nprecision:\n  dtype: bf16\nfp8:\n" + fp8);
    return folder.write(name + "/metrics.jsonl", "").parent_path();
  };
  EXPECT_THAT(
      render_report({run_with("a", "  enabled: false\n"), run_with("b", "  enabled: true\n  recipe: <b>\n")}),
      AllOf(HasSubstr(R"("differences":[["fp8.enabled","false","true"],["fp8.recipe","","\u003cb>"]])"),
            HasSubstr(R"("precision":"bf16")"), HasSubstr(R"("precision":"fp8, \u003cb>")")));
}

TEST(Report, TellsRunsOfOneNameApartAndRefusesOtherFolders) {
  const TempFolder folder;
  const auto run_in = [&](const std::string& name) {
    return folder.write(name + "/metrics.jsonl", "").parent_path();
  };
  EXPECT_THAT(render_report({run_in("a/run"), run_in("b/run"), run_in("b/other") / ""}),
              AllOf(HasSubstr("/a/run\""), HasSubstr("/b/run\""), HasSubstr("\"name\":\"other\"")));
  EXPECT_THAT(input_error_of([&] { render_report({folder.path()}); }), HasSubstr("is not a run folder"));
}

}  // namespace
}  // namespace quaver::test
