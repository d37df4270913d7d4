# Configures, builds and tests a build folder. Nothing but the tests' results goes to standard output.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build_dir=$(realpath -m "${QUAVER_BUILD_DIR:-$root/build}")
read -ra cmake_args <<< "${QUAVER_CMAKE_ARGS:-}"
# The sanitizers' build shares them.
export QUAVER_DOWNLOADS=${QUAVER_DOWNLOADS:-$build_dir/deps}
source "$root/tools/shell/packages.sh"
source "$root/tools/shell/conda.sh"

has_cuda_toolkit() {
  has_program nvcc || [[ -x ${CUDA_HOME:-}/bin/nvcc || -x ${CUDA_PATH:-}/bin/nvcc || -x /usr/local/cuda/bin/nvcc ]]
}

# Whether the build folder's cache holds a line that matches a pattern.
is_cached() { grep -qsx -- "$1" "$build_dir/CMakeCache.txt"; }

is_configured() { [[ -f $build_dir/build.ninja || -f $build_dir/Makefile ]]; }

need_build_packages() {
  [[ -n ${CXX:-} ]] || need_program g++ g++
  need_program cmake cmake
  has_program ninja || need_program make make
  need_header CLI/CLI.hpp libcli11-dev
  need_header fmt/format.h libfmt-dev
  need_header nlohmann/json.hpp nlohmann-json3-dev
  has_header 'openblas*/openblas_config.h' || need_header openblas_config.h libopenblas-dev
  need_header pcre2.h libpcre2-dev
  need_header rapidjson/encodedstream.h rapidjson-dev
  need_header sentencepiece_processor.h libsentencepiece-dev
  need_header spdlog/spdlog.h libspdlog-dev
  need_header utf8proc.h libutf8proc-dev
  need_header xxhash.h libxxhash-dev
  need_header yaml-cpp/yaml.h libyaml-cpp-dev
  need_header zlib.h zlib1g-dev
  need_header zstd.h libzstd-dev
  need_program mpirun openmpi-bin
  compgen -G '/usr/lib/*/openmpi/include/mpi.h' > /dev/null || need_header mpi.h libopenmpi-dev
  # pip fetches simdjson and the other libraries of cmake/downloads.cmake, once.
  is_configured || python3 -m pip --version &> /dev/null || missing_packages+=(python3-pip)
}

need_test_packages() {
  need_header gtest/gtest.h libgtest-dev
  need_header gmock/gmock.h libgmock-dev
}

# The cores, but no more than one for each 2 GiB of memory.
job_count() {
  local by_memory cores
  by_memory=$(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE) / 2 ** 31))
  # Job scripts set these for the program to come, and nproc would obey them.
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((by_memory < cores ? (by_memory > 0 ? by_memory : 1) : cores))}"
}

# forget_configuration WHY
forget_configuration() {
  say "$1: configuring $build_dir afresh"
  rm -rf "$build_dir"/{CMakeCache.txt,CMakeFiles,build.ninja,Makefile}
}

# configure ON|OFF
# Runs CMake if the folder is new or its options have changed. Tests that are on already stay on.
configure() {
  local options=("${cmake_args[@]}") stamp=$build_dir/.cmake-args
  if [[ -f $build_dir/CMakeCache.txt ]]; then
    if [[ $(realpath -m "$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$build_dir/CMakeCache.txt")") != "$root" ]]; then
      forget_configuration "The checkout has moved"
    elif [[ $(cat "$build_dir/.conda-prefix" 2> /dev/null) != "$conda_prefix" ]]; then
      forget_configuration "The conda environment is not the last build's"
    fi
  fi
  echo "$conda_prefix" > "$build_dir/.conda-prefix"
  if [[ ! -f $build_dir/CMakeCache.txt ]]; then
    options+=("-DQUAVER_TESTS=$1")
    if has_program ninja; then options+=(-G Ninja); fi
  elif [[ $1 == ON ]] && ! is_cached 'QUAVER_TESTS:BOOL=ON'; then
    options+=(-DQUAVER_TESTS=ON)
  elif is_configured && [[ ${#options[@]} == 0 || $(cat "$stamp" 2> /dev/null) == "${options[*]}" ]]; then
    return 0
  fi
  cmake -S "$root" -B "$build_dir" "${options[@]}" ||
    fail "CMake failed. Pass options to it like this: QUAVER_CMAKE_ARGS=-DQUAVER_CUDA=OFF tools/run build"
  echo "${cmake_args[*]}" > "$stamp"
}

# prepare ON|OFF [TARGET]
# Installs and configures, with or without the tests, and builds the target if one is given. A second
# caller waits for the first.
prepare() {
  use_conda
  mkdir -p "$build_dir"
  (
    flock 9
    need_build_packages
    if [[ $1 == ON ]]; then need_test_packages; fi
    install_missing
    configure "$1"
    [[ -n ${2:-} ]] || exit 0
    # What the build tools say even when there is nothing to do.
    local idle='no work to do|Re-checking globbed|Built target|Consolidate compiler'
    cmake --build "$build_dir" --parallel "$(job_count)" --target "$2" 9>&- |
      { grep --line-buffered -Ev "$idle" || true; } || fail "the build failed"
  ) 9> "$build_dir/.lock" < /dev/null >&2
}

# run_tests [CTEST OPTIONS]
run_tests() {
  local results status=0 total passed skipped
  results=$(mktemp "$build_dir/results.XXXXXX")
  ctest --test-dir "$build_dir" --parallel "$(job_count)" --timeout 600 --no-tests=error --output-on-failure \
    --output-junit "$results" "$@" || status=1
  count() { grep -cE "^\s*$1" "$results" || true; }
  total=$(count '<testcase ')
  passed=$(count '<testcase .* status="run"')
  # CTest also calls a test skipped if it could not start it. That is a failure here.
  skipped=$(count '(<skipped message="SKIP_|<testcase .* status="disabled")')
  rm -f "$results"
  echo "$passed passed, $((total - passed - skipped)) failed, $skipped skipped"
  return $status
}

# Turns the functions above to a second folder: a CPU build by Clang, with the sanitizers and the fuzzers.
use_sanitizer_build() {
  need_program clang++ clang
  need_program ld.lld lld
  need_program llvm-symbolizer llvm
  install_missing
  local version
  version=$(clang++ -dumpversion)
  compgen -G "$(clang++ -print-resource-dir)/lib/*/libclang_rt.fuzzer*" > /dev/null ||
    missing_packages+=("libclang-rt-${version%%.*}-dev")
  install_missing
  build_dir=$build_dir/sanitize
  cmake_args=(-DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Sanitize -DQUAVER_CUDA=OFF)
  export UBSAN_OPTIONS=print_stacktrace=1
}
