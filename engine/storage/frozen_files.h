#pragma once

#include "engine/storage/checkpoint.h"

// The weights that a tuning run leaves as they are lie in a file of their own. Its first checkpoint writes
// that, and each later one has a hard link to it. Several ranks have a file each; see tensor_files.h.
namespace quaver {

constexpr const char* kFrozenFile = "frozen.safetensors";

// Whether `name` is kFrozenFile, or a rank's share of it.
bool is_frozen_file(std::string_view name);

// Each checkpoint also has a list of a frozen file's tensors, which is its own. With that the file can be
// made again from the source model, however little is left of it.
std::string index_name_of(const std::string& frozen_file);
std::string format_frozen_index(const std::vector<NamedTensor>& tensors);
// The tensors have no bytes. `place` names the file in messages.
std::vector<NamedTensor> parse_frozen_index(std::string_view text, const std::string& place);

// The file `name` of the checkpoint in `folder`, if it holds these tensors, whose bytes are not looked at,
// and nothing has written to it since.
std::optional<LinkedFile> find_linkable(const std::filesystem::path& folder, const std::string& name,
                                        std::vector<NamedTensor> tensors);

// Links every other checkpoint of the run that lists `file` to the one in `checkpoint`.
void share_with_other_checkpoints(const std::filesystem::path& checkpoint, const Manifest::File& file);

}  // namespace quaver
