# Builds in a conda environment: the build folder's own, which tools/conda makes, or else the active one.
# shellcheck disable=SC2154  # build.sh sets root and build_dir

own_conda_prefix=$build_dir/conda-environment

# What the build folder's environment was made from. It names its own folder, which cannot move.
conda_recipe() {
  echo "# $own_conda_prefix"
  cat "$root/environment.yml"
}

conda_manager() {
  local name
  for name in micromamba mamba "${MAMBA_EXE:-}" conda "${CONDA_EXE:-}"; do
    if type -P "$name"; then return 0; fi
  done
  return 1
}

# Makes the build folder's environment, unless it is whole and up to date.
make_conda_environment() (
  mkdir -p "$build_dir"
  exec 9> "$build_dir/.lock" < /dev/null >&2
  flock 9
  conda_recipe | cmp -s - "$own_conda_prefix/.recipe" && exit 0
  manager=$(conda_manager) || fail "this needs micromamba, mamba or conda on PATH. None of them needs root;" \
    "micromamba is a single file, and Miniforge has the other two"
  say "Installing the packages of environment.yml into $own_conda_prefix"
  rm -rf "$own_conda_prefix"
  "$manager" env create --yes --quiet --prefix "$own_conda_prefix" --file "$root/environment.yml" 9>&- ||
    fail "$manager could not make the environment"
  if [[ -f $build_dir/CMakeCache.txt ]]; then forget_configuration "The conda environment is new"; fi
  conda_recipe > "$own_conda_prefix/.recipe"
)

# As `conda activate` does, which is a function of the user's own shell. The scripts name the compiler and its flags.
activate_own_conda_environment() {
  export CONDA_PREFIX=$own_conda_prefix PATH=$own_conda_prefix/bin:$PATH
  local script
  set +eu
  for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    # shellcheck source=/dev/null
    [[ ! -f $script ]] || source "$script" >&2
  done
  set -eu
}

# Sets conda_prefix. An environment with no compiler, such as `base`, does not count: its libraries need a newer
# C++ library than the system's compiler links.
use_conda() {
  [[ -z $conda_prefix ]] || return 0
  if [[ -d $own_conda_prefix ]]; then
    make_conda_environment
    activate_own_conda_environment
  fi
  [[ -n ${CONDA_PREFIX:-} && $(type -P "${CXX:-g++}") == "$CONDA_PREFIX"/* ]] || return 0
  conda_prefix=$CONDA_PREFIX
  # CMake searches this before any hint, so the environment's CUDA beats the system's.
  export CMAKE_PREFIX_PATH=$conda_prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}
