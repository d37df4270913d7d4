quaver_library(kernels PUBLIC quaver_core)
file(GLOB op_sources CONFIGURE_DEPENDS ops/*.cpp choice/*.cpp)
target_sources(quaver_kernels PRIVATE ${op_sources})

add_subdirectory(cpu)
if(QUAVER_HAS_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(devices)
