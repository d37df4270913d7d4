#include "engine/config/saved_model.h"

#include <algorithm>

#include "core/convert.h"
#include "core/log.h"
#include "engine/config/config_file.h"
#include "engine/hub/stored_weights.h"
#include "engine/io/file.h"
#include "engine/storage/checksum.h"
#include "engine/storage/frozen_files.h"
#include "layers/models/model.h"

namespace quaver {
namespace {

// `source` is the config of the model that `config` starts with.
NewParts new_parts(const Config& config, const Config& source) {
  const ModelSpec& now = config.model;
  const ModelSpec& before = source.model;
  NewParts fresh{.head = (now.has_labels() || before.has_labels()) &&
                         (now.tuning != before.tuning || now.labels != before.labels)};
  if (config.added_tokens.empty()) return fresh;
  Config plain = config;
  plain.added_tokens.clear();
  fresh.stored_vocab = before.vocab;
  fresh.first_token = std::min(load_tokenizer(plain)->vocab_size(), before.vocab);
  fresh.last_token = std::min(load_tokenizer(config)->vocab_size(), now.vocab);
  return fresh;
}

// A tensor of a checkpoint's file, which may be a rank's piece of one, as the run that loaded it has it.
std::vector<std::byte> bytes_from_source(const NamedTensor& wanted, const Model& model,
                                         const StoredWeights& source) {
  const PiecePlace piece = place_of_piece(wanted.name);
  std::vector<float> whole;
  int64_t width = 1;
  for (const Parameter& parameter : model.parameters().all()) {
    for (const Part& part : parameter.parts) {
      if ((part.name != piece.tensor && parameter.name != piece.tensor) || !source.contains(part)) continue;
      const std::vector<float> values = source.read(part);
      whole.insert(whole.end(), values.begin(), values.end());
      width = parameter.cols;
    }
  }
  const int64_t rows = wanted.shape[0];
  const int64_t cols = wanted.shape.size() > 1 ? wanted.shape[1] : 1;
  if (piece.first_row > std::ssize(whole) / width - rows || piece.first_col > width - cols)
    throw InputError("it has no tensor {:.200} of that shape", wanted.name);
  const int64_t row_bytes = cols * size_of(wanted.dtype);
  std::vector<std::byte> bytes(rows * row_bytes);
  for (int64_t row = 0; row < rows; ++row) {
    encode(std::span(whole).subspan((piece.first_row + row) * width + piece.first_col, cols), wanted.dtype,
           bytes.data() + row * row_bytes);
  }
  return bytes;
}

void write_from_source(const Checkpoint& checkpoint, const Manifest::File& file, const Config& config) {
  const StoredWeights source = starting_weights(find_model(*config.model_from), config);
  const Model model(config.model, {}, {});
  const std::filesystem::path index = checkpoint.file(index_name_of(file.name));
  std::vector<NamedTensor> tensors = parse_frozen_index(read_whole_file(index, kMaxManifestBytes), index);
  AtomicFile output(checkpoint.folder / file.name);
  Checksum checksum;
  const auto write = [&](std::span<const std::byte> bytes) {
    checksum.add(bytes);
    output.write(bytes);
  };
  const std::string header = safetensors_header(tensors);
  write(std::as_bytes(std::span(header)));
  int64_t done = 0;
  for (const NamedTensor& tensor : tensors) {
    write(bytes_from_source(tensor, model, source));
    log::progress(fmt::format("restoring frozen weights: {} of {} tensors", ++done, tensors.size()));
  }
  if (checksum.value() != file.checksum)
    throw InputError("its weights are not those that the run began with");
  output.commit();
}

}  // namespace

StoredWeights starting_weights(const ModelFolder& source, const Config& config) {
  return {source, config.model, new_parts(config, config_of(source))};
}

void restore_frozen_file(const Checkpoint& checkpoint, const Manifest::File& file) {
  const Config config = config_of(checkpoint);
  if (!config.model_from) throw InputError("the run has no model.from to restore it from");
  try {
    write_from_source(checkpoint, file, config);
  } catch (const InputError& error) {
    throw InputError("it cannot be restored from model.from, {}: {}", config.model_from->string(),
                     error.what());
  }
  // Its bytes are as old as the run, and the next save may link to it; see find_linkable.
  std::error_code ignored;
  std::filesystem::last_write_time(checkpoint.folder / file.name,
                                   std::filesystem::last_write_time(checkpoint.file(kConfigFile)), ignored);
  share_with_other_checkpoints(checkpoint.folder, file);
}

}  // namespace quaver
