// The wiring of a TransformerLayer against its definition, written out in FP64 with parameters read by name.
#include <cmath>

#include "tests/support/support.h"
#include "tests/training/trial.h"

namespace quaver::test {
namespace {

using Row = std::vector<double>;
using Rows = std::vector<Row>;
using Hidden = std::function<bool(std::size_t query, std::size_t key)>;

Rows sum(Rows a, const Rows& b) {
  for (std::size_t row = 0; row < a.size(); ++row) {
    for (std::size_t col = 0; col < a[row].size(); ++col) a[row][col] += b[row][col];
  }
  return a;
}

// A model with LayerNorm, biases, GELU, learned positions and an untied head, over one sample.
class Definition {
 public:
  explicit Definition(const Trial& trial)
      : trial_(trial), model_(trial.config().model), layer_(model_.layer) {}

  std::vector<float> logits(const Batch& batch) const {
    const Hidden later = [](std::size_t query, std::size_t key) { return key > query; };
    const Hidden padding = [&](std::size_t, std::size_t key) {
      return std::cmp_greater_equal(key, batch.lengths[0]);
    };
    const Hidden by_mask = [&](std::size_t query, std::size_t key) {
      if (layer_.mask == MaskType::arbitrary)
        return model_.hidden_keys[query * batch.tokens.size() + key] != 0;
      return layer_.mask == MaskType::causal && later(query, key);
    };
    const Rows features = model_.decoder_layers == 0
                              ? stack("", batch.tokens, by_mask)
                              : stack("decoder.", batch.decoder_tokens, later,
                                      stack("encoder.", batch.tokens, padding), padding);
    std::vector<float> values;
    for (const Row& row : linear("head", features, false))
      values.insert(values.end(), row.begin(), row.end());
    return values;
  }

 private:
  Rows stack(const std::string& prefix, const std::vector<int32_t>& tokens, const Hidden& hidden,
             const Rows& memory = {}, const Hidden& hidden_memory = {}) const {
    const std::vector<float> words = trial_.read("embedding.tokens.weight");
    const std::vector<float> places = trial_.read(prefix + "embedding.positions.weight");
    const int64_t width = layer_.hidden;
    Rows x(tokens.size(), Row(width));
    for (int64_t row = 0; row < std::ssize(x); ++row) {
      for (int64_t col = 0; col < width; ++col)
        x[row][col] = words[tokens[row] * width + col] + places[row * width + col];
    }
    for (int64_t index = 0; index < model_.layers; ++index) {
      const std::string name = prefix + "layers." + std::to_string(index);
      const auto residual = [&](const Rows& normed) { return layer_.residual_post_norm ? normed : x; };
      Rows normed = layer_.output_norm ? x : norm(name + ".attention.norm", x);
      x = sum(residual(normed), attention(name + ".attention", normed, normed, hidden));
      if (!memory.empty()) {
        normed = norm(name + ".cross_attention.norm", x);
        x = sum(residual(normed), attention(name + ".cross_attention", normed, memory, hidden_memory));
      }
      normed = norm(name + ".mlp.norm", x);
      x = sum(residual(normed), mlp(name + ".mlp", normed));
      if (layer_.output_norm) x = norm(name + ".output_norm", x);
    }
    return layer_.output_norm ? x : norm(prefix + "norm", x);
  }

  Rows attention(const std::string& name, const Rows& x, const Rows& source, const Hidden& hidden) const {
    const Rows q = linear(name + ".q", x);
    const Rows k = linear(name + ".k", source);
    const Rows v = linear(name + ".v", source);
    const int64_t width = layer_.head_dim;
    Rows out(q.size(), Row(layer_.heads * width));
    for (std::size_t query = 0; query < q.size(); ++query) {
      for (int64_t head = 0; head < layer_.heads; ++head) {
        const int64_t own = head * width;
        const int64_t shared = head / (layer_.heads / layer_.kv_heads) * width;
        double total = 0;
        for (std::size_t key = 0; key < k.size(); ++key) {
          if (hidden(query, key)) continue;
          double score = 0;
          for (int64_t i = 0; i < width; ++i) score += q[query][own + i] * k[key][shared + i];
          const double weight = std::exp(score / std::sqrt(width));
          total += weight;
          for (int64_t i = 0; i < width; ++i) out[query][own + i] += weight * v[key][shared + i];
        }
        for (int64_t i = 0; total > 0 && i < width; ++i) out[query][own + i] /= total;
      }
    }
    return linear(name + ".out", out);
  }

  Rows mlp(const std::string& name, const Rows& x) const {
    Rows inner = linear(name + ".up", x);
    for (Row& row : inner) {
      for (double& z : row) z = 0.5 * z * (1 + std::tanh(0.79788456 * (z + 0.044715 * z * z * z)));
    }
    return linear(name + ".down", inner);
  }

  Rows norm(const std::string& name, Rows x) const {
    const std::vector<float> gamma = trial_.read(name + ".weight");
    const std::vector<float> beta = trial_.read(name + ".bias");
    const auto width = static_cast<double>(gamma.size());
    for (Row& row : x) {
      double mean = 0;
      double variance = 0;
      for (const double value : row) mean += value / width;
      for (const double value : row) variance += (value - mean) * (value - mean) / width;
      for (std::size_t i = 0; i < row.size(); ++i)
        row[i] = gamma[i] * (row[i] - mean) / std::sqrt(variance + layer_.norm_eps) + beta[i];
    }
    return x;
  }

  Rows linear(const std::string& name, const Rows& x, bool has_bias = true) const {
    const std::vector<float> weight = trial_.read(name + ".weight");
    const std::size_t inputs = x[0].size();
    const std::vector<float> bias =
        has_bias ? trial_.read(name + ".bias") : std::vector<float>(weight.size() / inputs);
    Rows y(x.size(), Row(bias.begin(), bias.end()));
    for (std::size_t row = 0; row < x.size(); ++row) {
      for (std::size_t i = 0; i < weight.size(); ++i) y[row][i / inputs] += weight[i] * x[row][i % inputs];
    }
    return y;
  }

  const Trial& trial_;
  const ModelSpec& model_;
  const LayerSpec& layer_;
};

// No size is a multiple of 16, and evaluation must ignore the dropouts.
void expect_as_defined(const Settings& settings) {
  SCOPED_TRACE(testing::PrintToString(settings));
  const Trial trial(Settings{"model.hidden=12", "model.ffn=21", "model.vocab=401", "model.init_std=0.3",
                             "model.tied=false", "model.dropout=0.5", "model.attention_dropout=0.5",
                             "model.drop_path=0.5", "data.sequence=5", "train.batch=1",
                             "train.micro_batch=1"} +
                    settings);
  const Batch batch = trial.batch();
  const std::vector<float> expected = Definition(trial).logits(batch);
  EXPECT_LT(relative_error(trial.learner().logits(batch, 0, std::ssize(batch.targets)), expected), 1e-5);

  double loss = 0;
  const int64_t vocab = trial.config().model.vocab;
  for (int64_t row = 0; row < std::ssize(batch.targets); ++row) {
    if (batch.targets[row] == kNoTarget) continue;
    double total = 0;
    for (int64_t id = 0; id < vocab; ++id) total += std::exp(expected[row * vocab + id]);
    loss += std::log(total) - expected[row * vocab + batch.targets[row]];
  }
  EXPECT_NEAR(trial.learner().summed_loss(batch), loss, 1e-5 * loss);
}

TEST(LayerFormula, EachPlaceOfTheNormsInEncoderAndDecoderLayers) {
  const Settings decoder = {"model.family=t5",       "model.norm=layer",           "model.bias=true",
                            "model.gated=false",     "model.scale_attention=true", "model.positions=learned",
                            "data.target_sequence=3"};
  for (const std::string residual : {"false", "true"}) {
    for (const std::string output : {"false", "true"}) {
      const Settings norms = {"model.residual_post_norm=" + residual, "model.output_norm=" + output};
      expect_as_defined(norms);
      expect_as_defined(decoder + norms);
    }
  }
}

TEST(LayerFormula, QueriesKeysAndValuesAreReadAsTheyAreStacked) {
  expect_as_defined({"model.kv_channels=7"});
  expect_as_defined({"model.heads=4", "model.kv_heads=2"});
  expect_as_defined({"model.heads=4", "model.kv_heads=2", "model.fuse_qkv_params=true"});
}

TEST(LayerFormula, Masks) {
  expect_as_defined({"model.mask=none"});
  const TempFolder folder;
  const std::string mask = folder.write("mask.txt", "01101\n00110\n11111\n10010\n01000\n");
  expect_as_defined({"model.mask=arbitrary", "model.mask_file=" + mask});
}

}  // namespace
}  // namespace quaver::test
