#include "engine/storage/frozen_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

#include "engine/io/file.h"
#include "engine/io/json.h"
#include "engine/io/json_value.h"
#include "engine/storage/checkpoint_folders.h"

namespace quaver {
namespace {

namespace fs = std::filesystem;

DType frozen_dtype(const JsonValue& name) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    if (name.string() == name_of(dtype)) return dtype;
  }
  name.fail("expected fp32, bf16 or fp16");
}

std::optional<Manifest::File> listed_in(const fs::path& checkpoint, const std::string& name) {
  try {
    const fs::path path = checkpoint / kManifestName;
    for (const Manifest::File& file : parse_manifest(read_whole_file(path, kMaxManifestBytes), path).files) {
      if (file.name == name) return file;
    }
  } catch (const InputError&) {
    // A checkpoint that is damaged or gone has nothing to share.
  }
  return std::nullopt;
}

}  // namespace

bool is_frozen_file(std::string_view name) {
  return name == kFrozenFile || (name.starts_with("frozen-") && name.ends_with(".safetensors"));
}

std::string index_name_of(const std::string& frozen_file) {
  return fs::path(frozen_file).replace_extension(".json");
}

std::string format_frozen_index(const std::vector<NamedTensor>& tensors) {
  std::string lines;
  for (const NamedTensor& tensor : tensors) {
    lines += fmt::format("{}\n  {}: {{\"dtype\": \"{}\", \"shape\": [{}]}}", lines.empty() ? "" : ",",
                         json_quote(tensor.name), name_of(tensor.dtype), fmt::join(tensor.shape, ", "));
  }
  return fmt::format("{{{}\n}}\n", lines);
}

std::vector<NamedTensor> parse_frozen_index(std::string_view text, const std::string& place) {
  constexpr int64_t kMostSide = 1 << 24;
  std::vector<NamedTensor> tensors;
  JsonValue::parse(text, place).for_each_member([&](const std::string& name, const JsonValue& entry) {
    NamedTensor tensor{name, frozen_dtype(entry["dtype"])};
    for (const JsonValue& side : entry["shape"].elements())
      tensor.shape.push_back(side.integer(0, kMostSide));
    if (tensor.shape.empty() || tensor.shape.size() > 2) entry["shape"].fail("expected one or two sizes");
    tensors.push_back(std::move(tensor));
  });
  return tensors;
}

// Reading it all would take as long as writing it. The manifest is written last, so a file that is newer has
// been tampered with.
std::optional<LinkedFile> find_linkable(const fs::path& folder, const std::string& name,
                                        std::vector<NamedTensor> tensors) {
  const std::optional<Manifest::File> listed = listed_in(folder, name);
  if (!listed) return std::nullopt;
  try {
    const MappedFile file(folder / name);
    if (file.size() == listed->bytes && file.text().starts_with(safetensors_header(tensors)) &&
        fs::last_write_time(file.path()) <= fs::last_write_time(folder / kManifestName)) {
      return LinkedFile{file.path(), *listed};
    }
  } catch (const InputError&) {
    // It is gone, and will be written again.
  }
  return std::nullopt;
}

void share_with_other_checkpoints(const fs::path& checkpoint, const Manifest::File& file) {
  const fs::path own = fs::canonical(checkpoint);
  for (const StepFolder& other : list_step_folders(own.parent_path())) {
    if (other.path == own || listed_in(other.path, file.name) != file) continue;
    // One that cannot be linked is mended when it is opened.
    const fs::path link = other.path / fmt::format(".link-{}", getpid());
    std::error_code error;
    fs::create_hard_link(own / file.name, link, error);
    if (!error) fs::rename(link, other.path / file.name, error);
    fs::remove(link, error);
  }
}

}  // namespace quaver
