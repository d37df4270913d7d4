#include "engine/tokenizers/stages.h"

namespace quaver::tokenizers {
namespace {

std::int32_t read_id(const JsonValue& json, std::int64_t vocab_size) {
  return static_cast<std::int32_t>(json.integer(0, vocab_size - 1));
}

// ["[CLS]", 101]
std::int32_t read_named_id(const JsonValue& json, std::int64_t vocab_size) {
  const std::vector<JsonValue> pair = json.elements();
  if (pair.size() != 2) json.fail("expected [token, id]");
  return read_id(pair[1], vocab_size);
}

Template read_items(const JsonValue& json, std::int64_t vocab_size) {
  Template result;
  int texts = 0;
  for (const JsonValue& item : json["single"].elements()) {
    if (item.has("Sequence")) {
      ++texts;
      continue;
    }
    const JsonValue name = item["SpecialToken"]["id"];
    const JsonValue special = json["special_tokens"][name.string()];
    if (!special) name.fail(name.dump() + " is not among the special_tokens");
    for (const JsonValue& id : special["ids"].elements()) {
      (texts == 0 ? result.before : result.after).push_back(read_id(id, vocab_size));
    }
  }
  if (texts != 1) json["single"].fail("expected exactly one Sequence");
  return result;
}

Template read_step(const JsonValue& json, std::int64_t vocab_size) {
  const std::string& type = json["type"].string();
  if (type == "ByteLevel") return {};  // it adjusts offsets, and no ids
  if (type == "TemplateProcessing") return read_items(json, vocab_size);
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    return {{read_named_id(json["cls"], vocab_size)}, {read_named_id(json["sep"], vocab_size)}};
  }
  refuse_type(json);
}

}  // namespace

Template read_template(const JsonValue& post_processor, std::int64_t vocab_size) {
  Template whole;
  for (const JsonValue& step : steps_of(post_processor, "processors")) {
    const Template outer = read_step(step, vocab_size);
    whole.before.insert(whole.before.begin(), outer.before.begin(), outer.before.end());
    whole.after.insert(whole.after.end(), outer.after.begin(), outer.after.end());
  }
  return whole;
}

}  // namespace quaver::tokenizers
