// What the options of layers and models promise, besides right gradients.
#include <cmath>

#include "tests/support/support.h"
#include "tests/training/tolerances.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using Floats = std::vector<float>;

TEST(Layers, FusingQkvChangesOnlyTheNames) {
  for (const Settings& own : {Settings{}, Settings{"fp8.enabled=true", "precision.dtype=bf16"},
                              Settings{"model.family=t5", "model.kv_heads=1", "fp8.enabled=true"}}) {
    const Settings settings = own + Settings{"model.dropout=0.1", "model.attention_dropout=0.1"};
    const Trial separate(settings);
    const Trial fused(settings + Settings{"model.fuse_qkv_params=true"});
    EXPECT_EQ(fused.train(3), separate.train(3));
    expect_close(fused.state(), separate.state(), 0);
  }
  const auto names = [](const std::string& fuse) {
    const Trial trial({"model.fuse_qkv_params=" + fuse});
    std::vector<std::string> found;
    for (const Part& part : trial.parameter("layers.0.attention.qkv.bias").named_tensors())
      found.push_back(part.name);
    return found;
  };
  EXPECT_THAT(names("true"), ElementsAre("layers.0.attention.qkv.bias"));
  EXPECT_THAT(names("false"), ElementsAre("layers.0.attention.q.bias", "layers.0.attention.k.bias",
                                          "layers.0.attention.v.bias"));
}

TEST(Layers, AtDropPathOneALayerIsTheIdentity) {
  for (const Settings& precision : {Settings{}, Settings{"fp8.enabled=true", "precision.dtype=bf16"}}) {
    const Trial dropped(precision + Settings{"model.drop_path=1"});
    const Trial silenced(precision);
    silenced.multiply("*.out.*", 0);
    silenced.multiply("*.down.*", 0);
    const Pass actual = dropped.pass();
    const Pass identity = silenced.pass();
    EXPECT_EQ(actual.loss, identity.loss);
    for (const auto& [name, gradient] : actual.gradients) {
      if (name.starts_with("layers.")) {
        EXPECT_THAT(gradient, Each(0)) << name;
      } else {
        EXPECT_EQ(gradient, identity.gradients.at(name)) << name;
      }
    }
    dropped.train(2);
    EXPECT_EQ(dropped.learner().state().updates, 2);
  }
}

TEST(Layers, DropPathSparesCrossAttention) {
  const Values gradients = Trial({"model.family=t5", "model.drop_path=1"}).pass().gradients;
  EXPECT_THAT(gradients.at("decoder.layers.0.attention.out.weight"), Each(0));
  EXPECT_THAT(gradients.at("decoder.layers.0.cross_attention.out.weight"), testing::Not(Each(0)));
}

TEST(Layers, BothInitMethods) {
  const auto deviation = [](const Trial& trial, const std::string& name) {
    const Floats values = trial.read("layers.3." + name + ".weight");
    double squares = 0;
    for (const float value : values) squares += value * value;
    return std::sqrt(squares / static_cast<double>(values.size()));
  };
  const Settings settings = {"model.layers=12", "model.init_std=0.023"};
  const Trial scaled(settings);
  const Trial plain(settings + Settings{"model.scaled_output_init=false"});
  // The deviation of 1024 draws is good to 2.2%.
  for (const std::string name : {"attention.q", "attention.k", "attention.v", "mlp.up"})
    EXPECT_NEAR(deviation(scaled, name) / 0.023, 1, 0.08) << name;
  for (const std::string name : {"attention.out", "mlp.down"}) {
    EXPECT_NEAR(deviation(plain, name) / 0.023, 1, 0.08) << name;
    EXPECT_NEAR(deviation(scaled, name) / deviation(plain, name), 0.00469486 / 0.023, 1e-5) << name;
  }
  scaled.learner().initialize();
  EXPECT_THAT(scaled.read("layers.3.mlp.up.bias"), Each(0));
  EXPECT_THAT(scaled.read("layers.3.mlp.norm.bias"), Each(0));
  EXPECT_THAT(scaled.read("layers.3.mlp.norm.weight"), Each(1));
}

TEST(Layers, DropoutDiffersFromStepToStepAndFromSampleToSample) {
  const Trial trial({"model.dropout=0.1", "optimizer.lr=0", "train.micro_batch=1"});
  Batch batch = trial.batch();
  std::copy_n(batch.tokens.begin(), 16, batch.tokens.begin() + 16);
  std::fill_n(batch.targets.begin() + 16, 16, kNoTarget);
  Batch swapped = batch;
  std::rotate(swapped.targets.begin(), swapped.targets.begin() + 16, swapped.targets.end());
  const double first = trial.pass(batch).loss;
  EXPECT_EQ(trial.pass(batch).loss, first);
  EXPECT_NE(trial.pass(swapped).loss, first);
  trial.train(1);
  EXPECT_NE(trial.pass(batch).loss, first);
  EXPECT_EQ(trial.learner().summed_loss(swapped), trial.learner().summed_loss(batch));
}

TEST(Layers, ATiedHeadAddsItsGradientToTheEmbeddings) {
  const Trial tied({});
  const Trial untied({"model.tied=false"});
  const Tensor& head = untied.parameter("head.weight").master;
  untied.device().write_floats(head, tied.read("embedding.tokens.weight"));
  untied.learner().weights_changed();
  Values expected = untied.pass().gradients;
  const Floats own = std::move(expected.extract("head.weight").mapped());
  for (std::size_t i = 0; i < own.size(); ++i) expected.at("embedding.tokens.weight")[i] += own[i];
  expect_close(tied.pass().gradients, expected, kFp32.gradient);
  EXPECT_EQ(tied.learner().model().parameters().element_count(),
            untied.learner().model().parameters().element_count() - head.size());
}

// The causal mask and the documents' both hold, in every type. Only token 9, in document B, has a target.
TEST(Packing, ATokenSeesNeitherAnotherDocumentNorItsOwnFuture) {
  for (const std::string family : {"gpt", "llama"}) {
    for (const std::string dtype : {"fp32", "bf16", "fp16"}) {
      const Settings settings = {"model.family=" + family, "precision.dtype=" + dtype};
      SCOPED_TRACE(testing::PrintToString(settings));
      const Trial isolated(settings + Settings{"data.isolate=true"});
      const Trial open(settings);
      Batch batch = isolated.batch();
      std::fill(batch.targets.begin(), batch.targets.end(), kNoTarget);
      batch.targets[9] = 7;
      const auto moves = [&](const Trial& trial, int64_t token) {
        Batch changed = batch;
        changed.tokens[token] ^= 1;
        return trial.learner().summed_loss(changed) != trial.learner().summed_loss(batch);
      };
      EXPECT_FALSE(moves(isolated, kSecondDocument - 1));
      EXPECT_TRUE(moves(isolated, kSecondDocument));
      EXPECT_FALSE(moves(isolated, 10));
      EXPECT_TRUE(moves(open, kSecondDocument - 1));
      EXPECT_FALSE(moves(open, 10));

      if (dtype != "fp32") continue;
      Batch alone = batch;
      for (std::vector<int32_t>* field : {&alone.tokens, &alone.targets})
        std::rotate(field->begin(), field->begin() + kSecondDocument, field->begin() + 16);
      EXPECT_NEAR(isolated.learner().summed_loss(batch), open.learner().summed_loss(alone), 1e-5);
    }
  }
}

TEST(Padding, TokensPastASamplesLengthChangeNothing) {
  for (const std::string family : {"bert", "t5"}) {
    const Trial trial({"model.family=" + family});
    const Batch batch = trial.batch();
    const auto loss_after_changing = [&](int64_t token) {
      Batch changed = batch;
      changed.tokens[token] ^= 1;
      return trial.learner().summed_loss(changed);
    };
    EXPECT_EQ(loss_after_changing(batch.lengths[0]), trial.learner().summed_loss(batch)) << family;
    EXPECT_NE(loss_after_changing(batch.lengths[0] - 1), trial.learner().summed_loss(batch)) << family;
  }
}

TEST(Targets, UnevenSamplesAreDividedOnceByTheirTotal) {
  const Trial whole({"data.sequence=100", "model.dropout=0.1"});
  const Trial halves({"data.sequence=100", "model.dropout=0.1", "train.micro_batch=1"});
  const auto with_targets = [&](int64_t first, int64_t second) {
    Batch batch = whole.batch();
    for (int64_t i = 0; i < 200; ++i)
      batch.targets[i] = i % 100 < (i < 100 ? first : second) ? batch.tokens[199 - i] : kNoTarget;
    return batch;
  };
  const Pass few = whole.pass(with_targets(10, 0));
  Pass expected = whole.pass(with_targets(0, 100));
  expected.loss = (10 * few.loss + 100 * expected.loss) / 110;
  for (auto& [name, gradient] : expected.gradients) {
    for (std::size_t i = 0; i < gradient.size(); ++i)
      gradient[i] = (10 * few.gradients.at(name)[i] + 100 * gradient[i]) / 110;
  }
  for (const Trial* trial : {&whole, &halves}) {
    expect_close(trial->pass(with_targets(10, 100)).gradients, expected.gradients, kFp32.gradient);
    EXPECT_NEAR(trial->learner().train(with_targets(10, 100)).loss, expected.loss, 1e-5);
  }
}

TEST(Shapes, WidthsThatAreNoMultipleOf16AreNamedOnceAndThePaddedVocabularyNeverShows) {
  const CapturedLog log;
  const Trial trial({"model.layers=1", "model.hidden=72", "model.ffn=712", "model.vocab=50257",
                     "data.sequence=17", "train.batch=3", "train.micro_batch=3", "precision.dtype=bf16",
                     "fp8.enabled=true", "fp8.calibrate=false"});
  // With the last norm's output at zero, every word is equally likely. 50304 words would give 0.0009 more.
  trial.multiply("norm.*", 0);
  EXPECT_NEAR(trial.train(1)[0], std::log(50257), 1e-5);
  EXPECT_EQ(trial.learner().state().updates, 1);
  EXPECT_THAT(log.text(), testing::MatchesRegex("[^\n]*5 linear layers stay in 16 bits[^\n]*\n"));
  const Parameter& table = trial.parameter("embedding.tokens.weight");
  EXPECT_THAT(table.shape_of(table.named_tensors().at(0)), ElementsAre(50257, 72));
  EXPECT_THAT(trial.device().read_floats(table.master.row_range(50257, table.own_rows() - 50257)), Each(0));
}

TEST(Shapes, ARaggedNumberOfTokensRunsInFp8) {
  for (const std::string family : {"gpt", "bert", "t5"}) {
    const Settings settings = {"model.family=" + family, "model.layers=1",    "model.vocab=401",
                               "data.sequence=17",       "train.batch=3",     "train.micro_batch=3",
                               "train.head_chunk=32",    "model.init_std=0.1"};
    const Pass exact = Trial(settings).pass();
    for (const std::string recipe : {"delayed", "current", "blockwise"}) {
      SCOPED_TRACE(testing::Message() << family << " " << recipe);
      const Trial trial(settings + Settings{"fp8.enabled=true", "fp8.recipe=" + recipe});
      EXPECT_THAT(trial.learner().model().unaligned_linears(), testing::IsEmpty());
      const Pass actual = trial.pass();
      EXPECT_NEAR(actual.loss, exact.loss, kFp8.loss * exact.loss);
      expect_close(actual.gradients, exact.gradients, kFp8.gradient);
    }
  }
}

}  // namespace
}  // namespace quaver::test
