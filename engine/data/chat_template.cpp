#include "engine/data/chat_template.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/random.h"
#include "engine/config/spelling.h"
#include "engine/tokenizers/own_template.h"

namespace quaver::data {
namespace {

using Answer = LaidOutText::Answer;
constexpr std::size_t kNowhere = std::string::npos;

// Plain letters, which trimming and JSON leave alone, and which `text` lacks.
std::string marker_for(std::string_view text) {
  std::string marker = "qzxqj";
  for (uint64_t tries = 0; text.find(marker) != kNowhere;)
    marker = fmt::format("qzx{}qj", random_u64(0, 0, ++tries));
  return marker;
}

std::size_t common_size(std::string_view one, std::string_view other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

std::string_view without_last_spaces(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

// Takes the marks of generation tags out of `text`, and returns where they were.
std::vector<Answer> take_marks(std::string& text) {
  std::vector<Answer> marked;
  std::size_t size = 0;
  for (const char byte : text) {
    if (byte == JinjaTemplate::kAnswerStart) {
      marked.push_back({size, size});
    } else if (byte != JinjaTemplate::kAnswerEnd) {
      text[size++] = byte;
    } else if (!marked.empty()) {
      marked.back().end = size;
    }
  }
  text.resize(size);
  return marked;
}

// One chat, and the renderings of its parts.
class Renderer {
 public:
  Renderer(const JinjaTemplate& jinja, JsonTree tokens, const Chat& chat)
      : jinja_(jinja), variables_(std::move(tokens)) {
    for (const JsonTree& variable : chat.variables.children) variables_.set(variable.key, variable);
    for (const Message& message : chat.messages) messages_.push_back(message.members);
  }

  std::string marked(std::size_t count, bool prompts) const {
    return jinja_.render(variables_, std::span(messages_).first(count), prompts);
  }

  // The first `count` messages. Empty if the template refuses them.
  std::optional<std::string> plain(std::size_t count, bool prompts) const {
    try {
      std::string text = marked(count, prompts);
      take_marks(text);
      return text;
    } catch (const TemplateError&) {
      throw;
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  // What follows the content of message `anchor` in that rendering. Empty if it is not there.
  std::optional<std::string> after(std::size_t anchor, const std::string& marker, std::size_t count,
                                   bool prompts) {
    JsonTree* content = messages_[anchor].find("content");
    if (content == nullptr || !content->is_string()) return std::nullopt;
    const std::string original = std::exchange(content->text, content->text + marker);
    const std::optional<std::string> text = plain(count, prompts);
    content->text = original;
    const std::size_t at = text ? text->rfind(marker) : kNowhere;
    return at != kNowhere ? std::optional(text->substr(at + marker.size())) : std::nullopt;
  }

 private:
  const JinjaTemplate& jinja_;
  JsonTree variables_;
  std::vector<JsonTree> messages_;
};

// Finds answers by what the template prints before and with each. Whole renderings need not start alike, as
// earlier turns may lose their reasoning, so then only what follows the previous message is compared.
class AnswerFinder {
 public:
  AnswerFinder(Renderer& renderer, std::string_view whole, std::size_t messages, std::string_view closing)
      : renderer_(renderer), whole_(whole), messages_(messages), closing_(closing) {}

  // Of message `index`, which starts no earlier than `from`.
  Answer find(std::size_t index, std::size_t from) {
    const bool is_last = index + 1 == messages_;
    std::optional<std::string> prompt = renderer_.plain(index, true);
    std::optional<std::string> finished = is_last ? std::string(whole_) : renderer_.plain(index + 1, false);
    std::size_t start = 0;
    if (!prompt || !whole_.starts_with(*prompt) || !finished ||
        !whole_.starts_with(without_last_spaces(*finished))) {
      const std::string marker = marker_for(whole_);
      constexpr std::size_t kMostAnchors = 4;
      for (std::size_t anchor = index; anchor-- > 0 && index - anchor <= kMostAnchors;) {
        const std::optional<std::string> rest = renderer_.after(anchor, marker, messages_, false);
        if (!rest || !whole_.ends_with(*rest)) continue;
        std::optional<std::string> lead = renderer_.after(anchor, marker, index, true);
        if (!lead) continue;
        start = whole_.size() - rest->size();
        prompt = std::move(lead);
        finished = is_last ? rest : renderer_.after(anchor, marker, index + 1, false);
        break;
      }
    }
    if (!prompt) fail("starts");
    const std::string_view rest = whole_.substr(start);
    const std::size_t shared = common_size(rest, *prompt);
    Answer answer{.begin = start + shared, .rest_of_prompt = prompt->substr(shared)};
    if (answer.begin < from) fail("starts");
    if (finished && rest.starts_with(without_last_spaces(*finished))) {
      answer.end = std::max(start + without_last_spaces(*finished).size(), answer.begin);
      return answer;
    }
    // An empty answer may part from its prompt inside the closing token.
    const std::size_t earliest = answer.begin + 1 - std::min(closing_.size(), shared + 1);
    const std::size_t at = closing_.empty() ? kNowhere : whole_.find(closing_, earliest);
    if (at == kNowhere) fail("ends");
    answer.end = at + closing_.size();
    return answer;
  }

 private:
  [[noreturn]] static void fail(std::string_view edge) {
    throw InputError(
        "the chat template does not show where an answer {}; put {{% generation %}} tags around its answers",
        edge);
  }

  Renderer& renderer_;
  std::string_view whole_;
  std::size_t messages_;
  std::string_view closing_;
};

// By a chat with two answers: the first control token after the first, or else the word that follows both.
std::string find_closing(const JinjaTemplate& jinja, const JsonTree& tokens, const Tokenizer& tokenizer) {
  const std::string marker = marker_for("");
  const std::string question = "question";
  Renderer renderer(jinja, tokens,
                    {{Message::of("user", "a"), Message::of("assistant", "b"), Message::of("user", question),
                      Message::of("assistant", "c")}});
  std::string middle = renderer.after(1, marker, 4, false).value_or("");
  middle = middle.substr(0, middle.find(question));
  const std::string last = renderer.after(3, marker, 4, false).value_or("");
  const std::string_view shared = std::string_view(middle).substr(0, common_size(middle, last));
  std::vector<int32_t> ids;
  tokenizer.encode(middle, ids);
  const auto control = std::ranges::find_if(ids, [&](int32_t id) { return tokenizer.is_control(id); });
  if (control != ids.end()) {
    std::string token = tokenizer.decode({&*control, 1});
    if (middle.find(token) <= shared.size() || config::trim(shared).empty()) return token;
  }
  const std::string_view word = config::trim(shared);
  return std::string(word.substr(0, word.find_first_of(" \t\n")));
}

// Whether `whole` has some of `text`, which a template may have trimmed, split or quoted: its first or last
// word.
bool has_some_of(std::string_view whole, std::string_view text) {
  const auto is_letter = [](unsigned char byte) {
    return std::isalnum(byte) != 0 || (byte >= 0x80 && byte < 0xF8);
  };
  const auto first = std::find_if(text.begin(), text.end(), is_letter);
  const auto last = std::find_if(text.rbegin(), text.rend(), is_letter);
  if (first == text.end()) return true;
  constexpr std::size_t kEnough = 32;
  const std::string_view opening(first, std::find_if_not(first, text.end(), is_letter));
  const std::string_view ending(std::find_if_not(last, text.rend(), is_letter).base(), last.base());
  return whole.find(opening.substr(0, kEnough)) != kNowhere ||
         whole.find(ending.substr(0, kEnough)) != kNowhere;
}

// Its own field, or what its content has before </think>.
std::string_view reasoning_of(const Message& message) {
  if (!message.reasoning().empty()) return config::trim(message.reasoning());
  std::string_view text = message.content();
  if (text.find("</think>") == kNowhere) return {};
  text = text.substr(0, text.find("</think>"));
  constexpr std::string_view kOpening = "<think>";
  return config::trim(
      text.substr(text.rfind(kOpening) == kNowhere ? 0 : text.rfind(kOpening) + kOpening.size()));
}

// Whether `whole` names the first function of `list`, which has tools or calls of them.
bool has_function_of(std::string_view whole, const JsonTree* list) {
  if (list == nullptr || list->children.empty()) return true;
  const JsonTree* function = list->children[0].find("function");
  const JsonTree* name = (function != nullptr ? *function : list->children[0]).find("name");
  return name == nullptr || has_some_of(whole, name->text);
}

void note_losses(const Chat& chat, std::string_view whole, Notes& notes) {
  for (const Message& message : chat.messages) {
    const bool is_kept =
        has_some_of(whole, message.content()) && has_function_of(whole, message.members.find("tool_calls"));
    notes.lost_messages += int64_t{!is_kept};
    if (message.is_answer() && message.is_trained)
      notes.lost_reasoning += int64_t{whole.find(reasoning_of(message)) == kNowhere};
  }
  if (!has_function_of(whole, chat.variables.find("tools"))) Notes::add_name(notes.lost_context, "tools");
}

}  // namespace

ChatTemplate::ChatTemplate(std::string source, std::string name, std::time_t date, const Tokenizer& tokenizer)
    : source_(std::move(source)), name_(std::move(name)), date_(date), tokenizer_(tokenizer) {}

ChatTemplate::Loaded::Loaded(const ChatTemplate& owner)
    : jinja(owner.source_, owner.name_, owner.date_),
      tokens(token_variables(owner.tokenizer_)),
      closing(find_closing(jinja, tokens, owner.tokenizer_)) {}

const ChatTemplate::Loaded& ChatTemplate::loaded() const {
  const std::lock_guard lock(mutex_);
  try {
    if (!loaded_ && !failure_) loaded_.emplace(*this);
  } catch (const InputError& error) {
    failure_ = std::make_exception_ptr(
        TemplateError("{} (data.chat_format can name another template or layout)", error.what()));
  }
  if (failure_) std::rethrow_exception(failure_);
  return *loaded_;
}

LaidOutText ChatTemplate::lay_out(const Chat& chat, Notes& notes) const {
  const Loaded& state = loaded();
  Renderer renderer(state.jinja, state.tokens, chat);
  const std::vector<Message>& messages = chat.messages;
  LaidOutText result{renderer.marked(messages.size(), false)};
  result.answers = take_marks(result.text);
  const auto is_untrained = [](const Message& message) { return message.is_answer() && !message.is_trained; };
  if (state.jinja.marks_answers() &&
      std::ssize(result.answers) == std::ranges::count_if(messages, &Message::is_answer)) {
    auto answer = result.answers.begin();
    for (const Message& message : messages) {
      if (message.is_answer()) (answer++)->is_trained = message.is_trained;
    }
  } else if (!state.jinja.marks_answers() || std::ranges::any_of(messages, is_untrained)) {
    result.answers.clear();
    AnswerFinder finder(renderer, result.text, messages.size(), state.closing);
    for (std::size_t index = 0; index < messages.size(); ++index) {
      if (!messages[index].is_answer() || !messages[index].is_trained) continue;
      result.answers.push_back(finder.find(index, result.answers.empty() ? 0 : result.answers.back().begin));
    }
  }
  note_losses(chat, result.text, notes);
  return result;
}

std::string ChatTemplate::prompt(const Chat& chat) const {
  std::string text = Renderer(loaded().jinja, loaded().tokens, chat).marked(chat.messages.size(), true);
  take_marks(text);
  return text;
}

uint64_t ChatTemplate::fingerprint() const {
  uint64_t hash = source_.find("strftime_now") != kNowhere ? date_ : 0;
  for (const char byte : source_) hash = random_u64(hash, 0, static_cast<uint8_t>(byte));
  return hash;
}

}  // namespace quaver::data
