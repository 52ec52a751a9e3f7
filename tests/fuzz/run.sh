#!/bin/sh
# Runs each fuzzer for a while, from small valid inputs: run.sh BUILD SECONDS [NAME...]
set -eu
here=$(dirname "$0")
corpus=$1/corpus
export GANDER_CACHE="$1/cache"

mkdir -p "$corpus/config" "$corpus/safetensors" "$corpus/tokenizer" "$corpus/text" "$corpus/form" \
    "$corpus/session" "$corpus/request" "$corpus/gguf"
cp "$here/../fixture/model/config.json" "$corpus/config/"
printf '%s\n' Q8_0 a/m-Q8_0-00001-of-00002.gguf m.Q4_K_M.gguf mmproj-m.gguf mtp-m.gguf \
    'ETag: W/"0"' >"$corpus/config/lines"
cp "$here/small.gguf" "$corpus/gguf/" # smallest() in gguf_files.py
cp "$here/../fixture/model/chat_template.jinja" "$corpus/text/"
printf '<|im_start|>system\nBe é.<|im_end|> <think>a</think>\nstop' >"$corpus/text/chatml"
printf '\100\0\0\0\0\0\0\0%-64s12345678' '{"w":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]}}' \
    >"$corpus/safetensors/small"
cat >"$corpus/tokenizer/small" <<'JSON'
{"added_tokens": [{"id": 5, "content": "<a>", "special": true}], "normalizer": {"type": "NFC"},
 "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"},
  {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "[^\\s]+|\\s"}}, {"type": "ByteLevel"}]},
 "model": {"ignore_merges": true, "vocab": {"a": 0, "b": 1, "ab": 2, "aa": 3, "Ġ": 4},
  "merges": ["a b", ["a", "a"]]}}
JSON

cat >"$corpus/tokenizer/unigram" <<'JSON'
{"captions": 1, "normalizer": {"normalizers": [{"precompiled_charsmap": "CAAAAAAEAABhAQAAYgAA"}]},
 "model": {"byte_fallback": true, "vocab": [["a", -1], ["▁ab", -2], ["<0x62>", 0]]}}
JSON

printf '%s' '^(?:[^a-c\d]{2,3}|\x41+?)\.$|é' >"$corpus/form/pattern"
cat >"$corpus/form/schema" <<'JSON'
{"properties": {"a": {"pattern": "^(ab)+.?$", "minLength": 3, "maxLength": 9},
  "b": {"oneOf": [{"enum": ["x", null]}, {"type": "number", "minimum": -1.5, "maximum": 20}]},
  "c": {"prefixItems": [{"format": "ipv4"}, {"$ref": "#/properties/b"}], "items": false}},
 "required": ["b"], "additionalProperties": {"const": [1, {"k": 0.5}]}}
JSON

printf '%s<tool_call>\n<function=f>\n<parameter=k>\n[1]\n</parameter>\n</function>\n</tool_call>' \
    '{"properties": {"k": {"anyOf": [{"$ref": "#/a~1/0"}]}}, "a/": [{"type": "string"}]}' >"$corpus/text/call"
printf '\1\0%s\0a\0xy\1\0\0\0' '[{"role":"user","content":"a","media":[{"offset":0,"bytes":2,"video":false}],
"calls":[{"name":"f","arguments":"{}"}]}]' >"$corpus/session/small"
printf 'Originhttp://Host[::1]:80 AuthorizationBearer secret' >"$corpus/request/headers"
cat >"$corpus/request/chat" <<'JSON'
{"messages": [{"role": "user", "content": [{"type": "text", "text": "\ud83d\u0000"}]},
  {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\": 1e-7}"}}]}],
 "tools": [{"name": "f", "function": {"name": "f", "strict": true}}], "stop": "a", "seed": 18446744073709551615,
 "tool_choice": {"type": "tool", "name": "f"}, "logit_bias": {"1": 2}, "prompt": [1], "reasoning_effort": "low"}
JSON
cat >"$corpus/request/items" <<'JSON'
{"input": [{"type": "reasoning", "summary": [{"text": "a"}]}, {"type": "custom_tool_call", "name": "f", "input": ""}],
 "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f"}]}], "system": "a",
 "messages": [{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "tool_reference",
  "tool_name": "f"}, {"type": "image", "source": {"type": "base64", "data": "/9j/"}}]}]}],
 "text": {"verbosity": "low", "format": {"type": "json_object"}}, "thinking": {"type": "adaptive"}}
JSON

fuzz() {
    "$build/tests/fuzz/fuzz_$1" -max_total_time="$seconds" -timeout=10 -artifact_prefix="$build/" \
        "$corpus/$1" >"$build/$1.log" 2>&1 || { tail -n 60 "$build/$1.log"; exit 1; }
    echo "$1: $(tail -n 1 "$build/$1.log")"
}

# Two at a time.
build=$1 seconds=$2
shift 2
[ $# -gt 0 ] || set -- config safetensors gguf tokenizer text form session request
while [ $# -gt 0 ]; do
    fuzz "$1" &
    shift
    [ $# = 0 ] || { fuzz "$1" && shift; }
    wait $!
done
