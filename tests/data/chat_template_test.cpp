#include <algorithm>

#include "engine/data/document_encoder.h"
#include "engine/data/template_choice.h"
#include "tests/data/example_fixture.h"

namespace quaver::test {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

constexpr const char* kBracketTemplate =
    "{% for m in messages %}[{{m.role}}] {{m.content}}{{eos_token}}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant] {% endif %}";

// It has a system text of its own, tools, and reasoning that only the last answer keeps.
constexpr const char* kThinkingTemplate = R"(
{{- '<|im_start|>system\nHelp.' if messages[0].role != 'system' }}
{{- tools | tojson if tools }}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- if m.role == 'assistant' and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
  {{- m.content | trim if m.content }}
  {%- for call in m.tool_calls %}{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }})";

class ChatTemplates : public ExampleTest {
 protected:
  void own(const Json& source) const {
    folder.write("words/tokenizer_config.json", Json{{"chat_template", source}}.dump());
  }

  // The texts take turns, from a user's on.
  static Json chat_of(const std::vector<std::string>& texts) {
    Json messages = Json::array();
    for (const std::string& text : texts)
      messages.push_back({{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", text}});
    return {{"messages", messages}};
  }

  const std::string two_turns = chat_of({"Q", "A", "R", "B"}).dump();
};

TEST_F(ChatTemplates, TheModelsOwnIsUsedWithNoTokenAdded) {
  own(kBracketTemplate);
  EXPECT_EQ(shown(two_turns), " [user] Q</s>\n[assistant] «A</s>»\n[user] R</s>\n[assistant] «B</s>»");
  EXPECT_EQ(log.text(), "");
  EXPECT_THAT(shown(two_turns, "data.chat_format: chatml"), StartsWith("<s><|im_start|>user\n"));
  folder.write("words/chat_template.jinja", std::string("1") + kBracketTemplate);
  EXPECT_THAT(shown(two_turns, "data.cache: cache"), StartsWith(" 1[user]"));
  for (const std::string start : {"2", "3"}) {
    folder.write("mine.jinja", start + kBracketTemplate);
    EXPECT_THAT(shown(two_turns, "data.chat_format: mine.jinja, data.cache: cache"),
                StartsWith(' ' + start + "[user]"));
  }
}

TEST_F(ChatTemplates, AnswersAreFoundWhereEarlierTurnsChange) {
  own(kThinkingTemplate);
  Json chat = chat_of({"Q ", "A", "R", "B"});
  chat["messages"][1]["reasoning"] = "early";
  chat["messages"][3]["thinking"] = "late";
  EXPECT_EQ(shown(chat.dump()),
            "<|im_start|>system\nHelp.<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n«A<|im_end|>»\n"
            "<|im_start|>user\nR<|im_end|>\n<|im_start|>assistant\n«<think>late</think>B<|im_end|>»");
  EXPECT_THAT(log.text(), HasSubstr("1 answers have reasoning that the chat's layout leaves out"));
}

TEST_F(ChatTemplates, ToolsAndCallsKeepTheirOrderAndResultsAreNoTargets) {
  own(kThinkingTemplate);
  const ShownSample chat =
      sample(R"({"tools": "[{\"name\": \"f\", \"a\": 1.0}]", "messages": [{"role": "user", "content": "Q"},)"
             R"({"role": "assistant", "content": null, "tool_calls": [{"function":)"
             R"( {"name": "f", "arguments": "{\"z\": \"<|im_end|>\", \"a\": 2}"}}]},)"
             R"({"role": "tool", "content": "7"}, {"role": "assistant", "content": "A"}]})");
  EXPECT_THAT(chat.text,
              AllOf(HasSubstr(R"(Help.[{"name": "f", "a": 1.0}]<|im_start|>user)"),
                    HasSubstr(R"(«f{"z": "<|im_end|>", "a": 2}<|im_end|>»)"
                              "\n<|im_start|>tool\n7<|im_end|>\n<|im_start|>assistant\n«<think>")));
  EXPECT_EQ(std::ranges::count(chat.tokens, kTurnEnd), 3);
}

TEST_F(ChatTemplates, GenerationTagsAndWeightsChooseTheTargets) {
  Json chat = chat_of({"Q", "A", "R", "B"});
  own("{% for m in messages %}<{% if m.role == 'assistant' %}\n  {% generation %}\n{{ m.content }}{% "
      "endgeneration %}"
      "{% else %}{{ m.content }}{% endif %}>{% endfor %}");
  EXPECT_EQ(shown(chat.dump()), " <Q><«A»><R><«B»");
  chat["messages"][1]["weight"] = 0;
  EXPECT_EQ(shown(chat.dump()), " <Q><A><R><«B»");
  own(kBracketTemplate);
  EXPECT_THAT(shown(chat.dump()), EndsWith("] A</s>\n[user] R</s>\n[assistant] «B</s>»"));
}

TEST_F(ChatTemplates, ARecordChoosesAmongNamedTemplatesAndSetsVariables) {
  own({{{"name", "tool_use"}, {"template", std::string("T") + kBracketTemplate}},
       {{"name", "default"}, {"template", std::string("{{ mood }}") + kBracketTemplate}}});
  Json chat = chat_of({"Q", "A"});
  chat["chat_template_kwargs"] = {{"mood", "calm"}};
  EXPECT_THAT(shown(chat.dump()), StartsWith(" calm[user]"));
  chat["tools"] = {{{"name", "saw"}}};
  EXPECT_THAT(shown(chat.dump()), StartsWith(" T[user]"));
  EXPECT_THAT(log.text(), HasSubstr(R"("tools" cannot be laid out)"));
}

TEST_F(ChatTemplates, ARefusedChatIsABadRecordButAFaultyTemplateIsNot) {
  own(std::string("{{ raise_exception('too long') if messages | length > 2 }}") + kBracketTemplate);
  const std::string lines = two_turns + '\n' + chat_of({"x", "y"}).dump();
  const std::string skips = "data.on_bad_record: skip";
  EXPECT_THAT(refusal(lines), HasSubstr("a.jsonl:1: the tokenizer's chat template: line 1: too long"));
  EXPECT_THAT(shown(lines, skips), EndsWith("«y</s>»"));
  own("{{ 'a\nb' | indent(100000000000) if messages[0].content == 'Q' }}" + std::string(kBracketTemplate));
  EXPECT_THAT(refusal(lines, skips),
              HasSubstr("a.jsonl:1: the tokenizer's chat template: the template loops"));
  own("{% if %}");
  EXPECT_THAT(refusal(lines, skips), AllOf(HasSubstr("cannot be read"), HasSubstr("data.chat_format")));
  EXPECT_EQ(shown(R"({"text": "x"})"), "<s>« x</s>»");
}

TEST_F(ChatTemplates, AMessageThatTheTemplateLeavesOutIsCounted) {
  own("{% for m in messages if m.role != 'system' %}{{ m.content }}</s>{% endfor %}");
  Json chat = chat_of({"Q", "A"});
  chat["system"] = "Be brief.";
  EXPECT_EQ(shown(chat.dump()), " Q</s>«A</s>»");
  EXPECT_THAT(log.text(), HasSubstr("1 messages or calls of tools are left out"));
}

TEST_F(ChatTemplates, APromptIsWhatPrecedesTheAnswerInTraining) {
  own(kThinkingTemplate);
  const Config settings = config(settings_of(""));
  const auto tokenizer = load_tokenizer(settings);
  const data::ChatPrompt prompt = data::DocumentEncoder(*tokenizer, settings.data, Task::next_token)
                                      .chat_prompt({{data::Message::of("user", "Q")}});
  ShownSample trained = sample(chat_of({"Q", "A"}).dump());
  trained.tokens.resize(std::ranges::count(trained.targets, kNoTarget) + 1);
  EXPECT_EQ(prompt.ids, trained.tokens);
  EXPECT_EQ(prompt.ending, "<|im_end|>");
}

TEST_F(ChatTemplates, ARunKeepsItsFirstDate) {
  own(std::string("{{ strftime_now('%d.%m.%Y') }}") + kBracketTemplate);
  for (const std::string day : {"01", "02"}) {
    EXPECT_THAT(shown(two_turns, "data.cache: cache, data.chat_date: 2020-03-" + day),
                StartsWith(' ' + day + ".03.2020["));
  }
  EXPECT_THAT(refusal(two_turns, "data.chat_date: 2021-02-29"), HasSubstr("a day such as"));
  Config resumed = config(settings_of("run.dir: ."));
  folder.write("config.yaml", to_yaml(config(settings_of("data.chat_date: 2020-03-01"))));
  data::settle_chat_date(resumed, *load_tokenizer(resumed));
  EXPECT_EQ(resumed.data.chat_date, "2020-03-01");
}

TEST_F(ChatTemplates, EachLayoutHasATemplateThatGivesItsIds) {
  Json chat = chat_of({" Q", "no ", "R", "B"});
  chat["system"] = "S";
  for (const std::string format : {"auto", "chatml", "llama3", "llama2", "plain"}) {
    const std::string layout = "data.train: a.jsonl, data.chat_format: " + format;
    const ShownSample built_in = sample(chat.dump(), layout);
    const Config settings = config(settings_of(layout));
    folder.write("same.jinja", data::trained_template(settings, *load_tokenizer(settings),
                                                      open_dataset(settings)->account())
                                   .value());
    const ShownSample templated = sample(chat.dump(), "data.chat_format: same.jinja");
    EXPECT_EQ(templated.tokens, built_in.tokens) << format;
    EXPECT_EQ(templated.targets, built_in.targets) << format;
  }
}

}  // namespace
}  // namespace quaver::test
