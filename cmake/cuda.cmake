# Finds the CUDA toolkit, cuDNN and the cudnn-frontend headers. Sets QUAVER_HAS_CUDA.
set(QUAVER_HAS_CUDA OFF)
if(NOT QUAVER_CUDA)
  return()
endif()
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No CUDA toolkit found: building for the CPU only")
  return()
endif()

# CMake 3.25 can name neither C++20 for nvcc nor the sm_90a target that wgmma needs, so flags do: here, and in
# kernels/cuda.
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
unset(CMAKE_CUDA_STANDARD_DEFAULT)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.9)
  message(FATAL_ERROR "Quaver needs CUDA 12.9 or later, and found ${CMAKE_CUDA_COMPILER_VERSION}. "
                      "Pass -DQUAVER_CUDA=OFF to build for the CPU only.")
endif()
find_package(CUDAToolkit REQUIRED)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${QUAVER_WERROR}>>:-Werror=all-warnings>")

set(QUAVER_GPUS auto CACHE STRING "The GPUs to build for: auto, all, or compute capabilities such as 80,89")
include(${CMAKE_CURRENT_LIST_DIR}/gpu_targets.cmake)
quaver_gpu_targets("${QUAVER_GPUS}")
list(JOIN gpu_machine_code "," gpu_machine_code)
message(STATUS "Building for GPUs of compute capability ${gpu_machine_code}")

find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_PATH PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9
             HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_PATH PATH_SUFFIXES lib lib64)
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(FATAL_ERROR "The CUDA backend needs cuDNN 9. Install it, set CUDNN_PATH to its folder, "
                      "or pass -DQUAVER_CUDA=OFF to build for the CPU only.")
endif()

# cudnn-frontend is header-only, and NVIDIA ships its headers inside a Python wheel. pip honours
# PIP_FIND_LINKS and PIP_NO_INDEX, which serve a machine with no network.
set(frontend_version 1.18.0)
set(frontend_dir ${PROJECT_BINARY_DIR}/deps/cudnn-frontend-${frontend_version})
set(CUDNN_FRONTEND_INCLUDE_DIR ${frontend_dir}/include CACHE PATH "The folder that holds cudnn_frontend.h")
if(NOT EXISTS ${CUDNN_FRONTEND_INCLUDE_DIR}/cudnn_frontend.h)
  message(STATUS "Installing the headers of nvidia-cudnn-frontend ${frontend_version} into ${frontend_dir}")
  execute_process(
    COMMAND python3 -m pip download --quiet --no-deps --only-binary=:all: --python-version 3.11
            --platform manylinux_2_28_x86_64 --dest ${frontend_dir} nvidia-cudnn-frontend==${frontend_version}
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "pip could not fetch nvidia-cudnn-frontend ${frontend_version}. Pass "
                        "-DCUDNN_FRONTEND_INCLUDE_DIR=FOLDER, or -DQUAVER_CUDA=OFF for the CPU only.")
  endif()
  file(GLOB wheel ${frontend_dir}/*.whl)
  file(SHA256 ${wheel} digest)
  if(NOT digest STREQUAL "382ea063b92cbfd5b442cb75ff8422932d78276aecf139e46713ed1ad3d07af4")
    message(FATAL_ERROR "${wheel} does not have the pinned checksum")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${frontend_dir} PATTERNS include/*)
endif()
set(QUAVER_HAS_CUDA ON)
