#include "engine/hub/exported_template.h"

#include "engine/io/json.h"
#include "engine/io/text.h"
#include "engine/tokenizers/jinja.h"
#include "engine/tokenizers/own_template.h"

namespace quaver {

void use_trained_template(const ModelFolder& model, std::vector<TokenizerFile>& files) {
  if (!model.checkpoint || !model.checkpoint->contains(kTrainedTemplateFile)) return;
  const std::string text = read_text(model.checkpoint->file(kTrainedTemplateFile), JinjaTemplate::kMostBytes);
  std::erase_if(files, [](const TokenizerFile& file) {
    return file.name == kTrainedTemplateFile || file.name == kTemplateFile;
  });
  // Older readers know only the key, and newer ones prefer the file.
  for (TokenizerFile& file : files) {
    if (file.name != "tokenizer_config.json") continue;
    Json settings = parse_json_object(file.bytes, file.name);
    settings["chat_template"] = text;
    file.bytes = settings.dump(2) + '\n';
  }
  files.push_back({kTemplateFile, text});
}

}  // namespace quaver
