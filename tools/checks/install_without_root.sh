#!/usr/bin/env bash
# Installs Quaver as a user without root does, in a clean environment, and runs the quickstart by each route: a git
# clone built with conda-forge's packages, an installation from it, and its archive after a move.
#
#   tools/checks/install_without_root.sh URL FOLDER [OPTIONS OF THE QUICKSTART]
#
# It needs a network, git, and micromamba, mamba or conda. A second run in the same FOLDER pulls, and goes on with the
# first one's build. QUAVER_CMAKE_ARGS and CMAKE_BUILD_PARALLEL_LEVEL are obeyed.
set -euo pipefail
source "$(dirname "$(realpath "$0")")/../shell/build.sh"

(($# >= 2)) || fail "usage: $0 URL FOLDER [OPTIONS OF THE QUICKSTART]"
((EUID != 0)) || fail "run this as a user without root"
manager=$(conda_manager) || fail "this needs micromamba, mamba or conda on PATH"
url=$1 folder=$(realpath -m "$2") options=("${@:3}")
mkdir -p "$folder/home" "$folder/programs"
ln -sf "$manager" "$folder/programs"
cd "$folder"

kept=()
for name in $(compgen -e); do
  case $name in
    *_proxy | *_PROXY | SSL_CERT_* | *_CA_BUNDLE | PIP_CERT | PIP_INDEX_URL | QUAVER_CMAKE_ARGS | QUAVER_THREADS | \
      CMAKE_BUILD_PARALLEL_LEVEL) kept+=("$name=${!name}") ;;
  esac
done
clean() { env -i "HOME=$folder/home" "PATH=$folder/programs:/usr/bin:/bin" "${kept[@]}" "$@"; }

# loads_only_from FOLDER FILE...
# The machine may have the same libraries, which would hide a missing one.
loads_only_from() {
  local strays
  strays=$(clean ldd "${@:2}" | grep -F '=>' | grep -vF "=> $1/" |
    grep -vE '^\s*(lib(c|m|mvec|dl|rt|pthread|util)\.so|/.*ld-linux)' || true)
  [[ -z $strays ]] || fail "these libraries are not from $1:"$'\n'"$strays"
}

# quickstart NAME CONFIGS COMMAND...
# An untrained model's loss on bytes is above 5.5. Each route has the same code and text, and so the same result.
quickstart() {
  local loss
  rm -rf "runs/$1"
  loss=$(clean "${@:3}" train "$2/quickstart.yaml" --json --set "run.dir=runs/$1" --set run.device=cpu "${options[@]}" |
    sed -n 's/.*"val_loss": *\([0-9.]*\).*/\1/p')
  [[ $loss == [0-3].* && $loss == "${first_loss:=$loss}" ]] || fail "$1: the validation loss is '$loss'"
  echo "ok: $1, validation loss $loss"
}

# reads_a_table QUAVER
reads_a_table() {
  printf 'text\n"one, two"\nthree\n' > table.csv
  rm -f table.tok
  clean "$1" tokenize table.csv --tokenizer bytes --out table.tok
}

if [[ -d quaver ]]; then clean git -C quaver pull --quiet --ff-only; else clean git clone --quiet "$url" quaver; fi
environment=$folder/quaver/build/conda-environment
clean quaver/tools/conda build
loads_only_from "$folder" quaver/build/quaver quaver/build/lib/quaver/*.so
quickstart conda quaver/configs quaver/tools/conda

rm -rf prefix
clean quaver/tools/run install "$folder/prefix"
loads_only_from "$folder" prefix/bin/quaver prefix/lib/quaver/libquaver_*.so
reads_a_table prefix/bin/quaver
clean "$environment/bin/mpirun" -np 2 --oversubscribe --bind-to none prefix/bin/quaver train \
  prefix/share/quaver/configs/quickstart.yaml --set run.dir="$(mktemp -d "$folder/runs/ranks.XXXX")" \
  --set run.device=cpu --set train.steps=2 --set optimizer.warmup=0 --set train.sample_tokens=1
quickstart prefix prefix/share/quaver/configs prefix/bin/quaver

rm -rf unpacked 'moved here'
clean quaver/tools/run archive
mkdir unpacked
tar -xf quaver/build/quaver-*.tar.gz -C unpacked --strip-components 1
if [[ -x unpacked/bin/quaver-fetch-nvidia ]]; then
  clean env "PATH=$environment/bin:/usr/bin:/bin" unpacked/bin/quaver-fetch-nvidia --quiet
fi
mv unpacked 'moved here'
loads_only_from "$folder/moved here" "$folder/moved here"/{bin/quaver,lib/quaver/libquaver_tables.so}
reads_a_table 'moved here/bin/quaver'
quickstart archive 'moved here/share/quaver/configs' 'moved here/bin/quaver'
