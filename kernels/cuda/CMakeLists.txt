quaver_library(cuda PUBLIC quaver_kernels PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
target_include_directories(quaver_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
target_compile_definitions(quaver_cuda PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
# cudnn-frontend only builds descriptors, and takes minutes to optimise.
set_source_files_properties(cudnn_attention.cpp PROPERTIES COMPILE_OPTIONS -O0)
