#include "engine/tokenizers/jinja.h"

#include <gmock/gmock.h>

#include "tests/support/support.h"

namespace quaver::test {
namespace {

std::string rendered(const std::string& source, const std::string& variables = "{}") {
  constexpr std::time_t kLeapDay = 1'709'164'800;
  return JinjaTemplate(source, "t.jinja", kLeapDay).render(parse_json_tree(variables), {}, false);
}

std::string repeated(std::string_view text, int count) {
  std::string whole;
  while (count-- > 0) whole += text;
  return whole;
}

// The right-hand sides are what Python's Jinja prints with the settings of `transformers`.
TEST(Jinja, PrintsWhatPythonPrints) {
  const std::string values = R"({"o": {"z": 1.0, "a": [48.856613, 1e-7, null, true], "B": "é'\n"},
      "s": "\u00a0 ab  çd\u3000", "n": null, "big": 123456789012345678901234567890})";
  const std::pair<const char*, const char*> cases[] = {
      {"{{ o | tojson }}", R"({"z": 1.0, "a": [48.856613, 1e-07, null, true], "B": "é'\n"})"},
      {"{{ o }}", R"({'z': 1.0, 'a': [48.856613, 1e-07, None, True], 'B': "é'\n"})"},
      {"{{ big }} {{ [big] | tojson }}", "123456789012345678901234567890 [123456789012345678901234567890]"},
      {"{{ n }}|{{ gone }}|{{ 'a' ~ n ~ gone }}|{{ n | default('d') }}|{{ gone | default('d') }}",
       "None||aNone|None|d"},
      {"[{{ s | trim }}] {{ s.split() }} {{ s | length }} {{ s[6] }}{{ s[-2] }} {{ s[2:7] }}",
       "[ab  çd] ['ab', 'çd'] 9 çd ab  ç"},
      {"{{ 'aXbXc'.replace('X', '-', 1) }} {{ 'aXbXc'.rsplit('X', 1) }} {{ 'abç'[::-1] }} {{ "
       "'ab'.endswith(('x', 'b')) }}",
       "a-bXc ['aXb', 'c'] çba True"},
      {"{% for k, v in o | dictsort %}{{ k }}{% endfor %}", "aBz"},
      {"{% set x = 0 %}{% for i in [1, 2] %}{% if i == 1 %}{% set x = 5 %}{% endif %}{{ x }}{% endfor %}",
       "50"},
      {"{% for i in [1, 2] %}a{% if true %}b{% if i == 1 %}c{% continue %}{% endif %}{% endif %}d{% endfor "
       "%}",
       "abcabd"},
      {"{% macro m(a, b=2, c=3) %}{{ a }}{{ b }}{{ c }}{% endmacro %}{{ m(1, c=4) }} {{ m() }}", "124 23"},
      {"[{% if true %}\n  a\n  {% endif %}\n]\n", "[  a\n]"},
      {"{{ ['a', 'b', 'A'] | unique | list }}", "['a', 'b']"},
      {"{{ strftime_now('%d %b %Y') }}", "29 Feb 2024"},
  };
  for (const auto& [source, text] : cases) EXPECT_EQ(rendered(source, values), text) << source;
}

TEST(Jinja, ErrorsNameTheTemplateAndTheLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"\n{{ raise_exception('Roles must alternate') }}", "t.jinja: line 2: Roles must alternate"},
      {"{{ 'a' + none }}", "t.jinja: line 1: "},
      {"{{ 1 is divisibleby 0 }}", "division by zero"},
      {"{% if x %}", "t.jinja: the template cannot be read"},
      {"{% include 'other.jinja' %}", "Unknown statement: include"},
      {"{% import 'other.jinja' as x %}", "Unknown statement: import"},
  };
  for (const auto& item : cases)
    EXPECT_THAT(input_error_of([&] { rendered(item.first); }), testing::HasSubstr(item.second));
}

TEST(Jinja, ATemplateThatPassesALimitIsRefused) {
  const std::string state = "{% set ns = namespace(x='abc', y=[1]) %}";
  const std::string often = "{% for i in range(60) %}";
  const std::pair<std::string, const char*> cases[] = {
      {"{{ range(10000000000) | length }}", "loops or grows"},
      {"{{ 'x' * 1000000000000 }}", "loops or grows"},
      {state + often + "{% set ns.x = ns.x + ns.x %}{% endfor %}", "loops or grows"},
      {state + often + "{% set ns.x = ns.x.replace('a', 'a' * 1000) %}{% endfor %}", "loops or grows"},
      {"{{ 'a\nb' | indent(100000000000) }}", "loops or grows"},
      {"{{ [[1]] | tojson(indent=200000000) }}", "loops or grows"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recurses deeper"},
      {state + "{% set ns.x = ns %}{{ ns | tojson }}", "recurses deeper"},
      {repeated("{% if x %}", 20'000), "nests deeper"},
      {"{{ " + repeated("1 + ", 5000) + "1 }}", "limit of 4096"},
      {std::string(JinjaTemplate::kMostBytes + 1, 'x'), "limit of 256.00 KiB"},
  };
  for (const auto& item : cases) {
    EXPECT_THAT([&] { rendered(item.first); },
                testing::ThrowsMessage<TemplateError>(testing::HasSubstr(item.second)))
        << item.first.substr(0, 100);
  }
}

}  // namespace
}  // namespace quaver::test
