# Everything that builds and runs Quaver, from conda-forge, with no need of root. `tools/conda` uses it.
name: quaver
channels:
  - conda-forge
  - nodefaults
dependencies:
  # CUDA 13 needs NVIDIA's driver 580 or later.
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-nvrtc-dev
  - libcublas-dev
  - cudnn=9
  - nccl
  # What is built against this C library runs on RHEL 8, Debian 10, Ubuntu 20.04 and later ones.
  - sysroot_linux-64=2.28
  - gxx_linux-64=14
  - cmake>=3.25
  - ninja
  - patchelf
  - python=3.13
  - pip
  - cli11
  - fmt
  - spdlog>=1.15
  - yaml-cpp
  - yaml-cpp-static
  - nlohmann_json
  - rapidjson
  - openblas
  - pcre2
  - libutf8proc
  - libsentencepiece
  - openmpi
  - xxhash
  - zlib
  - zstd
  - gtest
  - gmock
