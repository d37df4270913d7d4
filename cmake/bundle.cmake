# CPack runs this on the installed files, before it packs them. It makes them run wherever they are unpacked: the
# small libraries move in, and every search path starts at the executable. A Debian package declares them instead.
if(CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()
set(root ${CPACK_TEMPORARY_DIRECTORY})
set(libraries ${root}/lib/quaver)
find_program(patchelf patchelf)
if(NOT patchelf)
  message(FATAL_ERROR "An archive needs patchelf, which `tools/run archive` installs")
endif()

# The C library belongs to the machine, and NVIDIA's are too large. So does MPI, which must match its launcher.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${root}/bin/quaver RESOLVED_DEPENDENCIES_VAR needed
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|util)\\.so" "^lib(cublas|cuda|cudnn|nvrtc|nvidia)")
foreach(library IN LISTS needed)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} file)
  file(COPY_FILE ${file} ${libraries}/${name})
endforeach()

function(search_from file)
  list(JOIN ARGN : path)
  # Unlike a RUNPATH, an RPATH beats LD_LIBRARY_PATH, in which clusters have other releases of these libraries.
  execute_process(COMMAND ${patchelf} --force-rpath --set-rpath ${path} ${file} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

foreach(library IN LISTS needed)
  cmake_path(GET library FILENAME name)
  search_from(${libraries}/${name} $ORIGIN)
endforeach()
search_from(${libraries}/libquaver_mpi.so $ORIGIN)
search_from(${libraries}/libquaver_tables.so $ORIGIN)

set(folders quaver)
if(CPACK_QUAVER_WHEELS)
  # The wheels of CUDA 13 share one folder, and those of CUDA 12 have one each.
  list(APPEND folders wheels/nvidia/cu13/lib wheels/nvidia/cublas/lib wheels/nvidia/cudnn/lib wheels/nvidia/nccl/lib)
  list(JOIN CPACK_QUAVER_WHEELS "\n" requirements)
  file(WRITE ${root}/share/quaver/nvidia-requirements.txt "${requirements}\n")
  file(COPY ${CMAKE_CURRENT_LIST_DIR}/../tools/shell/quaver-fetch-nvidia DESTINATION ${root}/bin)
endif()
list(TRANSFORM folders PREPEND $ORIGIN/../lib/)
search_from(${root}/bin/quaver ${folders})
