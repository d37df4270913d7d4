quaver_library(cuda PUBLIC quaver_kernels PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
file(GLOB general_sources CONFIGURE_DEPENDS */*.cpp */*.cu)
file(GLOB sm90_sources CONFIGURE_DEPENDS sm90/*.cu)
list(REMOVE_ITEM general_sources ${sm90_sources})
if(gpu_has_sm90a)
  list(FILTER general_sources EXCLUDE REGEX "/sm90/absent\\.cpp$")
  target_sources(quaver_cuda PRIVATE ${sm90_sources})
endif()
target_sources(quaver_cuda PRIVATE ${general_sources})
target_include_directories(quaver_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
target_compile_definitions(quaver_cuda PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
# Only sm90/ may use the instructions that no other card has, such as wgmma.
set(portable_kernels ${general_sources})
list(FILTER portable_kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${portable_kernels} PROPERTIES COMPILE_OPTIONS "${gpu_gencodes}")
set_source_files_properties(${sm90_sources} PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
# cudnn-frontend only builds descriptors, and takes minutes to optimise.
set_source_files_properties(attention/cudnn_attention.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(survey.cpp PROPERTIES COMPILE_DEFINITIONS
  "QUAVER_MACHINE_CODE=${gpu_machine_code};QUAVER_HAS_PTX=${gpu_has_ptx};QUAVER_HAS_SM90A=${gpu_has_sm90a}")

# sm80_check assembles the portable files for the strictest target, and links nothing. PTX alone would not do:
# only ptxas refuses an instruction that a card lacks. It does so before it optimises, so that is left out.
set(cubins)
foreach(source IN LISTS portable_kernels)
  cmake_path(GET source STEM name)
  list(APPEND cubins ${name}.sm80.cubin)
  add_custom_command(OUTPUT ${name}.sm80.cubin
    COMMAND ${CMAKE_CUDA_COMPILER} "$<$<BOOL:${CMAKE_CUDA_HOST_COMPILER}>:-ccbin=${CMAKE_CUDA_HOST_COMPILER}>"
            "-I$<JOIN:$<TARGET_PROPERTY:quaver_cuda,INCLUDE_DIRECTORIES>,;-I>" -std=c++20 --expt-relaxed-constexpr
            -Werror=all-warnings -arch=sm_80 -Xptxas=-O0 -cubin -MD -MF ${name}.sm80.d -o ${name}.sm80.cubin ${source}
    DEPENDS ${source} DEPFILE ${name}.sm80.d COMMAND_EXPAND_LISTS VERBATIM)
endforeach()
add_custom_target(sm80_check DEPENDS ${cubins})
