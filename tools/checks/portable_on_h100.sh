#!/usr/bin/env bash
# Tests the portable kernels on an H100, as the code of an A100 and of an RTX 4090 and under those cards' rules, and
# times them against the tuned ones. It stops at the first check that fails.
#
#   tools/checks/portable_on_h100.sh [OLD]
#
# OLD is an earlier executable, which the tuned path must keep up with. PyTorch is timed too if python3 has it.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/../shell/build.sh"

(($# <= 1)) || fail "usage: $0 [OLD]"
old=${1:+$(realpath -e "$1")}
[[ $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2> /dev/null) == 9.0* ]] || fail "this needs a Hopper GPU"
cd "$root"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# run_for GPUS ARGUMENTS OF tools/run
run_for() {
  QUAVER_BUILD_DIR=$build_dir/gpus-$1 QUAVER_CMAKE_ARGS="${QUAVER_CMAKE_ARGS:-} -DQUAVER_GPUS=$1" tools/run "${@:2}"
}
field() { python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"; }

# expect WHAT CONDITION
expect() {
  say "$1: $2"
  awk "BEGIN { exit !($2) }" || fail "that does not hold"
}

# loss_for GPUS [OPTIONS]
loss_for() {
  run_for "$1" train configs/shakespeare.yaml --json --set run.device=cuda --set "run.dir=$(mktemp -d -p "$scratch")" \
    --set "data.train=$root/docs/*.md" --set train.steps=200 --set optimizer.warmup=20 \
    --set model.attention_dropout=0 "${@:2}" | field val_loss
}

for pair in 80-on-90:a100:false 89-on-90:rtx4090:true; do
  IFS=: read -r gpus card fp8 <<< "$pair"
  QUAVER_AS_GPU=$card run_for "$gpus" doctor
  QUAVER_AS_GPU=$card QUAVER_REQUIRE_GPU=1 run_for "$gpus" test -R '^(Devices|Races|Attention)\.'
  # This needs FP8, so both builds keep to Ada's rules, which allow the least shared memory.
  run_for "$gpus" smoke --full
  portable=$(QUAVER_AS_GPU=$card loss_for "$gpus")
  tuned=$(loss_for 90 --set "fp8.enabled=$fp8")
  expect "the loss as $card, against the tuned path's" "($portable - $tuned)^2 < 0.05^2"
done

for name in gpt2-124m llama-1b; do
  config=configs/bench/$name.yaml
  tuned=$(run_for 90 bench "$config" --json | field tokens_per_s)
  portable=$(run_for 90 bench "$config" --json --set run.kernels=portable | field tokens_per_s)
  expect "$name, portable against tuned" "$portable >= 0.7 * $tuned"
  if [[ -n $old ]]; then
    before=$("$old" bench "$config" --json | field tokens_per_s)
    expect "$name, tuned against OLD, within noise" "$tuned >= 0.99 * $before"
  fi
  if python3 -c 'import torch, yaml' 2> /dev/null; then
    micro_batch=$([[ $name == llama-1b ]] && echo 8 || echo 64)
    torch=$(python3 tools/bench/torch_bench.py "$config" --set "train.micro_batch=$micro_batch" | field tokens_per_s)
    expect "$name, portable against compiled PyTorch" "$portable > $torch"
  else
    say "$name: not compared with PyTorch, since python3 lacks it or PyYAML"
  fi
done
say "The portable kernels pass on this GPU."
