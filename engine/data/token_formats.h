#pragma once

#include "engine/data/token_view.h"

// The token files of other programs. Each reader checks the header against the file's size, and throws
// an InputError that starts with `name`.
namespace quaver::data {

bool is_llmc(std::string_view file);
TokenView view_llmc(std::string_view file, const std::string& name);

bool is_npy(std::string_view file);
// The rows of a two-dimensional array are its documents.
TokenView view_npy(std::string_view file, const std::string& name);

// `name` is the index's.
TokenView view_megatron(std::string_view index, std::string_view tokens, const std::string& name);

// Bare unsigned tokens, as nanoGPT writes them. Refuses a `width` that the contents or `vocab` contradict.
TokenView view_raw(std::string_view file, int width, int64_t vocab, const std::string& name);

}  // namespace quaver::data
