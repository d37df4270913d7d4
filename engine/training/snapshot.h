#pragma once

#include "engine/config/config_file.h"
#include "engine/storage/checkpoint.h"
#include "engine/tokenizers/tokenizer.h"
#include "engine/training/learner.h"

// Between a learner and the files of a checkpoint. Tensors are saved under their logical names and
// shapes, without padding, so a checkpoint does not depend on how they are laid out in memory or over ranks.
namespace quaver {

// The bytes of the tensors that this rank saves.
int64_t snapshot_bytes(Learner& learner);

// Those of them that all checkpoints of the run share: the frozen weights, if model.from could restore them.
int64_t shared_bytes(Learner& learner, const Config& config);

// Copies this rank's share of a training learner's state into `memory`, which has its snapshot_bytes less its
// shared_bytes. What several ranks hold is in the share of one. Frozen weights are copied, into memory of
// their own, only if there is no file to link to in `previous`, the folder of the run's last checkpoint.
Snapshot take_snapshot(Learner& learner, const Config& config, const Tokenizer& tokenizer,
                       const std::shared_ptr<std::byte>& memory, const std::filesystem::path& previous = {});

// Loads the weights, and the FP8 scales if the checkpoint has them all.
void load_weights(Learner& learner, const Checkpoint& checkpoint);
// The same for any trained model, which `spec` describes.
void load_weights(Learner& learner, const ModelFolder& model, const ModelSpec& spec);
// Loads those and the optimizer's state.
void resume_from(Learner& learner, const Checkpoint& checkpoint);

// `path` is a checkpoint, or a run folder, which stands for its newest intact one.
Checkpoint find_checkpoint(const std::filesystem::path& path);

}  // namespace quaver
