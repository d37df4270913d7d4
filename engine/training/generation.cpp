#include "engine/training/generation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/log.h"
#include "engine/data/messages.h"
#include "engine/data/record_file.h"
#include "engine/data/tasks/record_task.h"
#include "engine/training/responder.h"

namespace quaver {
namespace {

bool can_chat(const ModelSpec& model) { return model.task == Task::next_token && !model.has_labels(); }

std::unique_ptr<Responder> make_responder(const Inference& inference, const TextSink& stream) {
  const ModelSpec& model = inference.config().model;
  if (inference.options().chat && !can_chat(model))
    throw InputError("only a decoder can chat; give any other model a plain prompt");
  if (model.has_labels()) return make_labeller(inference);
  return model.task == Task::masked_tokens ? make_mask_filler(inference) : make_decoder(inference, stream);
}

// With what --chat and --system ask for.
Prompt with_options(Prompt prompt, const SamplingOptions& options) {
  if (options.chat && !prompt.chat) prompt.chat = {{data::Message::of("user", std::move(prompt.text))}};
  if (prompt.chat && !options.system.empty() && prompt.chat->messages.front().role != "system")
    prompt.chat->messages.insert(prompt.chat->messages.begin(), data::Message::of("system", options.system));
  return prompt;
}

// By the name that data.fields gives it, or by ours.
JsonTree* prompt_field(data::RecordFields& record, const char* name) {
  JsonTree* field = record.find(name);
  return field != nullptr ? field : record.find_theirs(name);
}

Prompt prompt_of(data::RecordFields& record, const ModelSpec& model) {
  Prompt prompt;
  JsonTree* field = prompt_field(record, model.tuning == Tuning::tag ? "tokens" : "messages");
  if (field != nullptr && model.tuning == Tuning::tag) return {.words = data::words_of(record.take(field))};
  for (const char* name : {"prompt", "text"}) field = field != nullptr ? field : prompt_field(record, name);
  if (field == nullptr) {
    throw InputError(
        R"(expected "prompt" or "text"{}; {})",
        model.tuning == Tuning::tag ? R"(, or "tokens")" : (can_chat(model) ? R"(, or "messages")" : ""),
        record.advice({"prompt", "text", "tokens"}));
  }
  if (can_chat(model) && (field->is_array() || field == prompt_field(record, "messages"))) {
    JsonTree list = record.take(field);
    prompt.chat = {data::take_messages(list, record.notes()), data::take_chat_variables(record)};
    if (prompt.chat->messages.back().is_answer())
      throw InputError("the chat ends with an answer; leave that out");
    return prompt;
  }
  prompt.text = record.take_text(field);
  if (JsonTree* pair = model.tuning == Tuning::classify ? prompt_field(record, "text_pair") : nullptr)
    prompt.pair = record.take_text(pair);
  return prompt;
}

}  // namespace

int32_t sample_token(std::span<const float> logits, const SamplingOptions& options, double draw) {
  if (!std::all_of(logits.begin(), logits.end(), is_finite)) throw Error("the model's logits are not finite");
  if (options.temperature == 0)
    return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });
  if (options.top_k > 0 && options.top_k < std::ssize(order)) order.resize(options.top_k);

  std::vector<double> cumulative(order.size());
  double sum = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    cumulative[i] = sum += std::exp((logits[order[i]] - logits[order.front()]) / options.temperature);
  }
  const auto last = std::lower_bound(cumulative.begin(), cumulative.end() - 1, options.top_p * sum);
  return order[std::upper_bound(cumulative.begin(), last, draw * *last) - cumulative.begin()];
}

Reply generate(const ModelFolder& model, const std::vector<std::string>& overrides, const std::string& prompt,
               const SamplingOptions& options, const TextSink& write) {
  const Inference inference(model, overrides, options);
  std::size_t written = 0;
  const TextSink stream = [&](std::string_view piece) {
    written += piece.size();
    write(piece);
  };
  const std::unique_ptr<Responder> responder = make_responder(inference, stream);
  responder->add(with_options({prompt}, options));
  Reply reply;
  responder->run([&](const Reply& only) { reply = only; });
  write(std::string_view(reply.text).substr(written));
  return reply;
}

void generate_for_records(const ModelFolder& model, const std::vector<std::string>& overrides,
                          const std::filesystem::path& file, const SamplingOptions& options,
                          const ReplySink& take) {
  const Inference inference(model, overrides, options);
  const TextSink no_stream;
  const std::unique_ptr<Responder> responder = make_responder(inference, no_stream);
  const DataConfig& settings = inference.config().data;
  const std::unique_ptr<data::RecordFile> records = data::open_records(
      file, settings,
      {"prompt", "text", "text_pair", "tokens", "messages", "tools", "documents", "chat_template_kwargs"});
  // None is skipped, as the replies are told apart by their order alone. The notes keep the first few causes.
  DataConfig noting = settings;
  noting.on_bad_record = OnBadRecord::skip;
  data::Notes notes;
  while (const std::optional<data::RecordLines> lines = records->next()) {
    data::visit_records(*lines, noting, notes, [&](data::RecordFields& record, int64_t /*number*/) {
      responder->add(with_options(prompt_of(record, inference.config().model), options));
    });
    if (notes.bad_records > 0) throw InputError("{}", notes.first_bad_records.front());
  }
  if (notes.records == 0) throw InputError("{}: the file has no prompts", file.string());
  log::info("{} prompts; {}", notes.records, notes.describe_fields());
  responder->run(take);
}

}  // namespace quaver
