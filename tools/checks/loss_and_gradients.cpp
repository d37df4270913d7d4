// loss_and_gradients train|evaluate|logits MODEL BATCH OUT [section.key=value ...]
//
// Runs one batch through a model. BATCH is a safetensors file with the int32 fields of Batch, or a .jsonl
// file whose records make one. OUT gets the mean `loss` and, after `train`, the gradient of each trained
// tensor, with the name and layout that `transformers` has for it. After `logits` it gets those of the
// first sample.
#include <cstring>
#include <deque>

#include "core/error.h"
#include "engine/config/config_file.h"
#include "engine/training/origin.h"
#include "engine/training/placement.h"

namespace quaver {
namespace {

Batch read_batch(const SafetensorsFile& file) {
  const auto field = [&](const std::string& name) {
    std::vector<int32_t> values;
    if (!file.contains(name)) return values;
    const NamedTensor tensor = file.tensor(name);
    if (tensor.dtype != DType::i32) throw InputError("the batch's {} is not int32", name);
    values.resize(tensor.bytes.size() / sizeof(int32_t));
    std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
    return values;
  };
  return {.samples = file.tensor("tokens").shape.at(0),
          .tokens = field("tokens"),
          .targets = field("targets"),
          .decoder_tokens = field("decoder_tokens"),
          .predicted = field("predicted"),
          .token_types = field("token_types"),
          .lengths = field("lengths")};
}

BatchLayout layout_of(const Batch& batch) {
  return {.sequence = std::ssize(batch.tokens) / batch.samples,
          .target_sequence = std::ssize(batch.decoder_tokens) / batch.samples,
          .predictions = std::ssize(batch.predicted) / batch.samples,
          .padded = !batch.lengths.empty()};
}

void run(std::string_view pass, const std::string& model, const std::string& batch_file,
         const std::string& out, const std::vector<std::string>& overrides) {
  const Purpose purpose = pass == "train" ? Purpose::train : Purpose::infer;
  const ModelFolder folder = find_model(model);
  Config config = config_of(folder, overrides);
  config.data.train.clear();
  config.data.validation = {batch_file};
  const std::unique_ptr<Dataset> records = batch_file.ends_with(".jsonl") ? open_dataset(config) : nullptr;
  const auto whole_batch = [&] {
    return records ? records->validation(0, records->validation_samples())
                   : read_batch(SafetensorsFile(batch_file));
  };
  Batch batch = whole_batch();
  const BatchLayout layout = records ? records->layout() : layout_of(batch);
  config.train.batch = batch.samples;
  if (config.train.micro_batch > batch.samples) config.train.micro_batch.reset();
  const std::unique_ptr<Learner> learner = place_learner(config, layout, purpose).learner;
  const ParameterStore& parameters = learner->model().parameters();
  if (records) {
    load_for_evaluation(*learner, folder, config, *records);
    batch = whole_batch();  // now with its references
  } else {
    StoredWeights(folder, config.model).load_into(learner->device(), parameters);
    learner->weights_changed();
  }
  if (pass == "logits") {
    const int64_t rows = layout.targets_per_sample();
    const std::vector<float> logits = learner->logits(batch, 0, rows);
    return write_safetensors(
        out, {{"logits", DType::f32, {rows, std::ssize(logits) / rows}, std::as_bytes(std::span(logits))}});
  }
  if (purpose == Purpose::train) learner->accumulate(batch);
  const double loss_sum = purpose == Purpose::train ? learner->state().loss_sum : learner->summed_loss(batch);
  const auto loss = static_cast<float>(loss_sum / static_cast<double>(count_targets(batch)));
  std::vector<NamedTensor> results{{"loss", DType::f32, {}, std::as_bytes(std::span(&loss, 1))}};
  if (purpose != Purpose::train) return write_safetensors(out, results);

  std::map<std::string, Tensor> gradients;
  for (const Parameter& parameter : parameters.all()) {
    for (const Part& part : parameter.parts) gradients[part.name] = parameter.slice(parameter.grad, part);
  }
  std::deque<std::vector<float>> memory;
  for (const FileTensor& tensor : hub_tensors(config.model)) {
    if (!gradients.at(tensor.parts[0].name)) continue;
    memory.push_back(tensor.gather(
        [&](const Part& part) { return learner->device().read_floats(gradients.at(part.name)); }));
    results.push_back(
        {tensor.names.front(), DType::f32, tensor.shape(), std::as_bytes(std::span(memory.back()))});
  }
  write_safetensors(out, results);
}

}  // namespace
}  // namespace quaver

int main(int argc, char** argv) {
  try {
    const std::string_view pass = argc < 5 ? "" : argv[1];
    if (pass != "train" && pass != "evaluate" && pass != "logits")
      throw quaver::InputError(
          "usage: loss_and_gradients train|evaluate|logits MODEL BATCH OUT [section.key=value ...]");
    quaver::run(pass, argv[2], argv[3], argv[4], {argv + 5, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
