#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/dtype.h"
#include "fp8/recipe.h"
#include "layers/models/model_spec.h"

namespace quaver {

enum class DeviceChoice : uint8_t { automatic, cuda, cpu };
enum class KernelSet : uint8_t { automatic, portable };
enum class OptimizerKind : uint8_t { adamw, muon };
enum class OptimizerLevel : uint8_t { o0, o1, o2, o3 };
enum class ChatFormat : uint8_t { automatic, chatml, llama3, llama2, plain };
enum class OnBadRecord : uint8_t { error, skip };
enum class SpecialTokenUse : uint8_t { automatic, text, parse };

// From our name for a field of a record to the file's.
using FieldNames = std::map<std::string, std::string, std::less<>>;

struct RunConfig {
  std::filesystem::path dir;  // default: runs/<the config file's stem> under the working directory
  uint64_t seed = 1;
  DeviceChoice device = DeviceChoice::automatic;
  KernelSet kernels = KernelSet::automatic;
  bool deterministic = false;
  double timeout_s = 600;
  double time_limit_s = 0;  // save and stop after this long; 0 is no limit
  bool cuda_graph = true;
};

struct DataConfig {
  std::vector<std::filesystem::path> train;  // may be empty for `bench` and `plan`
  std::vector<double> weights;               // empty, or one for each entry of `train`
  std::vector<std::filesystem::path> validation;
  double validation_fraction = 0.1;
  std::string tokenizer = "bytes";  // or an absolute path
  int64_t sequence = 1024;
  int64_t target_sequence = 0;  // above 0 exactly for hidden spans
  int64_t predictions = 0;      // above 0 exactly for masked tokens
  double mask_rate = 0.15;      // both of those
  double mean_span = 3;
  std::optional<bool> pack;  // empty packs text, but not prompts with answers
  bool isolate = false;
  std::optional<int64_t> delimiter;  // empty is the tokenizer's end of text
  FieldNames fields;
  std::optional<std::string> subset;  // of a data set's folder
  OnBadRecord on_bad_record = OnBadRecord::error;
  SpecialTokenUse special_tokens = SpecialTokenUse::automatic;
  ChatFormat chat_format = ChatFormat::automatic;
  std::optional<std::filesystem::path> chat_template;  // data.chat_format, if it names a file
  std::optional<std::string> chat_date;                // YYYY-MM-DD; empty is the day on which the run began
  int token_bytes = 2;                                 // of a .bin file with no header
  bool check_tokens = true;
  std::optional<std::filesystem::path> cache;  // empty is the user's cache folder
};

struct TrainConfig {
  int64_t steps = 1000;  // with `epochs` or `tokens` it is not known until the data is open; see set_steps
  std::optional<double> epochs;
  std::optional<int64_t> tokens;
  int64_t batch = 64;
  std::vector<std::pair<double, int64_t>> batch_ramp;  // until this share of the steps, this many samples
  std::optional<int64_t> micro_batch;                  // empty is auto; else it divides `batch`
  bool keep_padding = false;
  int64_t eval_every = 250;
  int64_t eval_samples = 0;  // caps evaluations during training; 0 is the whole validation set
  int64_t checkpoint_every = 250;
  int64_t keep = 2;
  std::optional<bool> keep_best;  // empty keeps the best, but saves no checkpoint for its sake
  Recompute recompute = Recompute::none;
  std::optional<int64_t> recompute_layers;  // empty is all
  std::optional<int64_t> stop_at;
  int64_t head_chunk = 0;      // tokens whose logits exist at once; 0 is auto
  int64_t sampled_vocab = 0;   // ids in a training pass's softmax; 0 is all
  double sampled_until = 0.9;  // the share of the steps for which that holds
  int64_t max_skipped_in_a_row = 25;
  std::string sample_prompt = "\n";  // a decoder's run ends with a sample that continues this
  int64_t sample_tokens = 0;         // its length; 0 is no sample
};

struct OptimizerConfig {
  OptimizerKind kind = OptimizerKind::adamw;
  // lr, min_lr (default lr / 10), warmup, schedule, decay_steps (default steps / 5); set_steps gives the
  // rest.
  Schedule schedule;
  double warmup_share = 0;  // if above 0, it sets schedule.warmup
  double decay_share = 0;   // and this, schedule.decay_steps
  std::array<double, 2> betas = {0.9, 0.95};
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip = 1.0;        // 0 is off
  double spike_factor = 0;  // skip a step whose loss or gradient norm is this many times the recent mean
  OptimizerLevel level = OptimizerLevel::o0;
  // Peak rates and decays by role. An empty one is schedule.lr, or weight_decay.
  std::optional<double> matrix_lr;
  std::optional<double> embedding_lr;
  std::optional<double> head_lr;
  std::optional<double> embedding_weight_decay;
  std::optional<double> head_weight_decay;
  double momentum = 0.95;  // Muon's, after momentum_warmup steps from first_momentum
  double first_momentum = 0.85;
  int momentum_warmup = 300;
  int64_t average_steps = 0;  // the final steps whose weights are averaged
  double average_share = 0;   // if above 0, it sets that
};

struct PrecisionConfig {
  DType dtype = DType::bf16;      // activations
  DType parameters = DType::f32;  // the weights that the optimizer updates: fp32, or equal to dtype
  double loss_scale = 65536;      // fp16 only: the first value of the dynamic loss scale
};

struct ParallelConfig {
  int64_t tensor = 1;
  int zero = 1;
  int64_t bucket = 1 << 26;  // elements of gradients that travel together
  bool overlap = true;
  std::optional<int64_t> ranks_per_host;
  bool share_gpus = false;
};

// A checked config, with every default resolved and every path absolute.
struct Config {
  RunConfig run;
  ModelSpec model;
  std::optional<std::filesystem::path> model_from;
  std::vector<std::string> added_tokens;
  std::optional<std::filesystem::path> mask_file;  // the source of model.hidden_keys
  DataConfig data;
  TrainConfig train;
  OptimizerConfig optimizer;
  PrecisionConfig precision;
  Recipe fp8;
  bool card_lacks_fp8 = false;  // and so fit_to_card has turned fp8.enabled off
  ParallelConfig parallel;
  std::set<std::string> given;  // the keys that a file or an override sets
};

}  // namespace quaver
