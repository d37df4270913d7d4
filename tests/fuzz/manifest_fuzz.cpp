#include <cstdlib>
#include <filesystem>

#include "engine/storage/manifest.h"

// A manifest that is accepted names only files inside its folder, and survives being written again.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  quaver::Manifest manifest;
  try {
    manifest = quaver::parse_manifest({reinterpret_cast<const char*>(data), size}, "input");
  } catch (const quaver::InputError&) {
    return 0;
  }
  const std::filesystem::path folder = "/run/step-1";
  for (const quaver::Manifest::File& file : manifest.files) {
    const std::filesystem::path path = (folder / file.name).lexically_normal();
    if (path.parent_path() != folder || !path.has_filename()) std::abort();
  }
  if (quaver::parse_manifest(quaver::format_manifest(manifest), "copy") != manifest) std::abort();
  return 0;
}
