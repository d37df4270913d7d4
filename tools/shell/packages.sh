# Finds out what is missing, and installs it on Debian and Ubuntu. Presence is judged by programs and
# headers, so copies from source, conda or environment modules count, and need no network.

missing_packages=()
# The conda environment that provides the compiler, and then every library too; see conda.sh.
conda_prefix=

say() { printf '%s\n' "$*" >&2; }

fail() {
  say "error: $*"
  exit 1
}

has_program() { command -v "$1" > /dev/null; }

# has_header PATTERN
has_header() {
  local folder folders prefixes
  IFS=: read -ra folders <<< "${CPATH:-}:${CPLUS_INCLUDE_PATH:-}:${CMAKE_INCLUDE_PATH:-}"
  IFS=: read -ra prefixes <<< "${CMAKE_PREFIX_PATH:-}:/usr/local:/usr"
  folders+=("${prefixes[@]/%//include}" /usr/include/*-linux-gnu)
  [[ -z $conda_prefix ]] || folders=("$conda_prefix/include")
  for folder in "${folders[@]}"; do
    if [[ -n $folder ]] && compgen -G "$folder/$1" > /dev/null; then return 0; fi
  done
  return 1
}

# need_program PROGRAM PACKAGE, and likewise need_header. Both only take note; install_missing acts.
need_program() { has_program "$1" || missing_packages+=("$2"); }
need_header() { has_header "$1" || missing_packages+=("$2"); }

# cannot_install WHY
cannot_install() {
  say "error: $1"
  say "Missing, by their names in Debian: ${missing_packages[*]}"
  say "With no root, tools/conda takes the same arguments as tools/run, and gets the compiler, CUDA and the"
  say "libraries from conda-forge:"
  say "    tools/conda build"
  exit 1
}

install_missing() {
  ((${#missing_packages[@]} > 0)) || return 0
  [[ -z $conda_prefix ]] || fail "the conda environment $conda_prefix lacks what Debian calls" \
    "${missing_packages[*]}; environment.yml lists what the build needs"
  has_program apt-get || cannot_install "packages are missing, and this system has no apt-get to install them"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if [[ $(id -u) != 0 ]]; then
    if ! has_program sudo || ! sudo true; then cannot_install "packages are missing, and apt-get needs root"; fi
    apt=(sudo "${apt[@]}")
  fi
  say "Installing ${missing_packages[*]}"
  # One unreachable source fails the update, and the lists at hand may still do.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "${missing_packages[@]}" > /dev/null ||
    cannot_install "apt-get failed"
  missing_packages=()
}

# python_environment FOLDER REQUIREMENTS
# A virtual environment that holds exactly those pinned packages.
python_environment() {
  cmp -s "$2" "$1/requirements.txt" && return 0
  python3 -c 'import ensurepip' 2> /dev/null || missing_packages+=(python3 python3-venv)
  install_missing
  say "Installing the Python packages of $2 into $1"
  python3 -m venv --clear "$1"
  # Few of PyTorch's modules are ever imported, so compiling all of them is a waste.
  "$1/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check -r "$2" >&2
  cp "$2" "$1/requirements.txt"
}
