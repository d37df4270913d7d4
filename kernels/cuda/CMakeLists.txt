quaver_library(cuda PUBLIC quaver_kernels PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
file(GLOB general_sources CONFIGURE_DEPENDS */*.cpp */*.cu)
file(GLOB sm90_sources CONFIGURE_DEPENDS sm90/*.cu)
list(REMOVE_ITEM general_sources ${sm90_sources})
target_sources(quaver_cuda PRIVATE ${general_sources} ${sm90_sources})
target_include_directories(quaver_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
target_compile_definitions(quaver_cuda PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
# Only sm90/ may use the instructions that no other card has, such as wgmma.
set_source_files_properties(${general_sources} PROPERTIES
  COMPILE_OPTIONS $<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90,code=sm_90>)
set_source_files_properties(${sm90_sources} PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
# cudnn-frontend only builds descriptors, and takes minutes to optimise.
set_source_files_properties(attention/cudnn_attention.cpp PROPERTIES COMPILE_OPTIONS -O0)
