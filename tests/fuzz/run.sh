#!/bin/sh
# Runs each fuzzer for a while, from small valid inputs: run.sh BUILD SECONDS
set -eu
here=$(dirname "$0")
corpus=$1/corpus
export GANDER_CACHE="$1/cache"

mkdir -p "$corpus/config" "$corpus/safetensors" "$corpus/tokenizer" "$corpus/text" "$corpus/form"
cp "$here/../fixture/model/config.json" "$corpus/config/"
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

fuzz() {
    "$build/tests/fuzz/fuzz_$1" -max_total_time="${2:-$seconds}" -timeout=10 -artifact_prefix="$build/" \
        "$corpus/$1" >"$build/$1.log" 2>&1 || { tail -n 60 "$build/$1.log"; exit 1; }
    echo "$1: $(tail -n 1 "$build/$1.log")"
}

build=$1 seconds=$2
{ fuzz config && fuzz safetensors && fuzz form $((seconds / 4 + 1)); } &
fuzz tokenizer
fuzz text
wait $!
