# Changes llama.cpp's Jinja engine, in the folder `unpacked`, as it is fetched. The engine has no limits of its
# own, and in places it differs from Python's Jinja without a word. The changes call
# engine/tokenizers/jinja_hooks.h.
file(GLOB common ${unpacked}/*/vendor/llama.cpp/common)
file(RENAME ${common} ${unpacked}/common)

# Replaces each occurrence, of which there must be one.
function(patch file old new)
  file(READ ${unpacked}/common/jinja/${file} text)
  string(FIND "${text}" "${old}" at)
  if(at EQUAL -1)
    message(FATAL_ERROR "jinja/${file} has no `${old}` to change")
  endif()
  string(REPLACE "@" "${old}" new "${new}")
  string(REPLACE "${old}" "${new}" text "${text}")
  file(WRITE ${unpacked}/common/jinja/${file} "${text}")
endfunction()

# One unit compiles fastest. Values come from our own JSON, so the engine's is left out.
file(WRITE ${unpacked}/jinja.cpp "")
foreach(source jinja/lexer jinja/parser jinja/runtime jinja/string jinja/value unicode)
  file(APPEND ${unpacked}/jinja.cpp "#include \"common/${source}.cpp\"\n")
endforeach()
patch(value.cpp "#include \"json.h\"" "")
patch(value.cpp "static value from_json(" "#if 0\n@")
patch(value.cpp "// compare operator for value_t" "#endif")
patch(value.cpp "template<>\nvoid global_from_json(" "#if 0\n@")
patch(value.cpp "// recursively convert value to JSON string" "#endif")
patch(utils.h "#pragma once" "@\n#include \"engine/tokenizers/jinja_hooks.h\"")

# Limits: every step, value, copy and recursion is counted.
patch(parser.cpp "const token & peek(size_t offset = 0) const {" "@ hooks::spend(1);")
patch(runtime.cpp "value statement::execute(context & ctx) const {" "@ hooks::spend(64);")
patch(value.h "std::make_shared<PointeeType>(std::forward<Args>(args)...)" "hooks::counted(@)")
patch(value.h "bool is_val(const value & ptr) {" "@ hooks::spend(4);")
patch(value.h "val_arr.push_back(" "hooks::spend(32), @")
patch(value.h "unordered[key] = val;" "hooks::spend(128); @")
patch(value.h "return val_str; }" "hooks::spend(val_str.length() + 40 * val_str.parts.size()); @")
patch(value.h "is_immutable() const override { return true; }"
      "is_immutable() const override { hooks::spend(64); return true; }")
patch(string.cpp "std::string string::str() const {" "@ hooks::spend(length() + parts.size());")
patch(string.cpp "string & string::append(const string & other) {"
      "@ hooks::spend(16 + other.length() + 80 * other.parts.size());")
patch(value.cpp "indent = static_cast<int>(val_indent->as_int());" "hooks::spend(val_indent->as_int()); @")
patch(value.cpp "auto indent_str = [indent, curr_lvl]() -> std::string {"
      "@ hooks::spend(size_t(curr_lvl + 1) * std::max(indent, 0) + item_sep.size() + key_sep.size());")
patch(value.cpp "[indent, curr_lvl]" "[=]")
patch(value.cpp "indent.assign(" "hooks::spend(val_width->as_int()); @")
patch(value.cpp "indented += indent;" "hooks::spend(indent.size()); @")
patch(value.cpp "result += delim;" "hooks::spend(delim.size()); @")
patch(value.cpp "haystack->as_string().str().find(" "hooks::find(haystack->as_string().str(), ")
patch(value.cpp "% args.get_pos(1)->val_int" "% hooks::divisor(args.get_pos(1)->val_int)")
patch(value.h "std::isfinite(v) ?" "std::fabs(v) < 0x1p63 ?")
patch(value.h "static_cast<int64_t>(val_flt) != v" "val_flt >= 0x1p63 || @")

# Speed: each name that was looked up copied a table of functions.
patch(runtime.cpp "auto builtins = " "const auto & builtins = ")

# As in Python: numbers, strings and their functions,
patch(value.h "std::string out = std::to_string(val_flt);" "return hooks::float_text(val_flt); @")
patch(value.cpp "oss << val->as_float();" "oss << val->as_string().str();")
patch(value.cpp "const std::string val_str = val->as_string().str();" "@ return hooks::quoted(val_str);")
patch(runtime.cpp "const auto & builtins = input->get_builtins();"
      "if (auto own = hooks::builtin(name, input, !undef_on_missing)) return mk_val<value_func>(name, own, input);\n@")
patch(runtime.cpp "auto str = object->as_string().str();" "@ return hooks::character(str, index);")
patch(value.cpp "std::sort(" "std::stable_sort(")
patch(value.cpp "value_compare(val_a, val_b," "value_compare(hooks::folded(val_a, val_case), hooks::folded(val_b, val_case),")
patch(value.cpp "value_compare(a.first, b.first,"
      "value_compare(hooks::folded(a.first, val_case), hooks::folded(b.first, val_case),")
# nothing and None beside text,
patch(runtime.cpp "if ((is_left_null && is_right_str) || (is_right_null && is_left_str)) {"
      "if (op.value == \"~\" && ((is_left_null && is_right_str) || (is_right_null && is_left_str))) {
       is_left_null = left_val->is_undefined(); is_right_null = right_val->is_undefined();")
# a new scope for each turn of a loop, and text that precedes a `break` or `continue`,
patch(runtime.cpp "scope.set_val(\"loop\", loop_obj);" "context scope(ctx); @")
patch(runtime.cpp "if (test_val->as_bool()) {\n        for" "const hooks::Unfinished unfinished(out); @")
patch(runtime.cpp "::signal &) {" "@ result->push_back(hooks::Unfinished::take()); noIteration = false;")
# a macro's arguments by name or left out, and a first character that is no space.
patch(runtime.cpp "if (i < input_count) {" "if (hooks::is_given(this_args[i].get(), args, i)) {")
patch(runtime.cpp "throw std::runtime_error(\"Not enough arguments provided to '\" + name + \"'\");"
      "if (auto * id = cast_stmt<identifier>(default_arg)) ctx.set_val(id->val, mk_val<value_undefined>());")
patch(lexer.cpp "if (current == 1) {" "if (current == 1 && (c == ' ' || c == '\\t')) {")
