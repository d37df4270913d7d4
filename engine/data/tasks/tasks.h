#pragma once

#include "engine/data/tasks/objective.h"

// The objective of each Task, and what they share.
namespace quaver::data {

std::unique_ptr<Objective> make_next_token(const Config& config);
std::unique_ptr<Objective> make_masked_tokens(const Config& config, const Tokenizer& tokenizer);
std::unique_ptr<Objective> make_hidden_spans(const Config& config, const Tokenizer& tokenizer);

// Throws InputError, which names `token`, if there is no `id`.
int32_t required(std::optional<int32_t> id, const char* token, const Config& config);

// Throws an InputError with the cause alone if a record's token has no row.
void require_known(int64_t id, int64_t vocab);

int64_t share_of(int64_t count, double rate);

// A short passage is a whole document, whose closing token the objective is about to add itself.
int64_t size_without(int32_t closing, const Passage& passage, int64_t window);

void set_length(const Row& row, int64_t length);

}  // namespace quaver::data
