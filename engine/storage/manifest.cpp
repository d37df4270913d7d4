#include "engine/storage/manifest.h"

#include "engine/storage/json_members.h"

namespace quaver {
namespace {

constexpr std::string_view kFormatName = "quaver-checkpoint";

}  // namespace

bool is_checkpoint_file_name(std::string_view name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
  return !name.empty() && name.front() != '.' && name != kManifestName &&
         name.find_first_not_of(kAllowed) == std::string_view::npos;
}

std::string format_manifest(const Manifest& manifest) {
  std::string files;
  for (const Manifest::File& file : manifest.files) {
    files += fmt::format("{}\n    {}: {{\"bytes\": {}, \"xxh3\": \"{:016x}\"}}", files.empty() ? "" : ",",
                         json_quote(file.name), file.bytes, file.checksum);
  }
  return fmt::format(
      "{{\n  \"format\": \"{}\",\n  \"version\": {},\n  \"step\": {},\n  \"files\": {{{}\n  }}\n}}\n",
      kFormatName, manifest.version, manifest.step, files);
}

Manifest parse_manifest(std::string_view text, const std::string& place) {
  const Json root = parse_json_object(text, place);
  if (string_member(root, "format", place) != kFormatName) {
    throw InputError("{}: not the manifest of a Quaver checkpoint", place);
  }
  const int64_t version = count_member(root, "version", place);
  if (version > kCheckpointVersion) {
    throw NewerFormatError(
        "{}: the checkpoint has format version {}, and this Quaver reads up to version {}; "
        "use a later Quaver",
        place, version, kCheckpointVersion);
  }
  if (version == 0) throw InputError("{}: there is no format version 0", place);

  Manifest manifest{.step = count_member(root, "step", place), .version = version};
  const Json& files = json_member(root, "files", Json::value_t::object, place);
  if (files.empty()) throw InputError("{}: it lists no files", place);
  for (const auto& [name, file] : files.get_ref<const Json::object_t&>()) {
    const std::string file_place = fmt::format("{}: file {}", place, json_quote(name));
    if (!is_checkpoint_file_name(name)) {
      throw InputError("{}: not the name of a file inside the checkpoint", file_place);
    }
    manifest.files.push_back(
        {name, count_member(file, "bytes", file_place), checksum_member(file, "xxh3", file_place)});
  }
  return manifest;
}

}  // namespace quaver
