#pragma once

#include "engine/io/byte_source.h"

namespace quaver {

// The bytes of a file or pipe, or those that it holds as gzip or zstd, which its first bytes tell. All
// members or frames are read, and one that is cut or damaged is an InputError.
std::unique_ptr<ByteSource> unpacked_source(const std::filesystem::path& path);

// `path` without a last .gz or .zst.
std::filesystem::path unpacked_name(const std::filesystem::path& path);

}  // namespace quaver
