# The module that calls Apache Arrow, whose libraries come from its Python wheel.
set(sha256_x86_64 0502f77ea3847a587be5733d53be2e6ddc5ebebea47e75bd0803b62fc2c0df94)
set(sha256_aarch64 f31c4913cc787c483612727d6464d8925271902d5d54f508f05f04cb30d0b4a4)
quaver_download(arrow pyarrow 27.0.0 "${sha256_${CMAKE_SYSTEM_PROCESSOR}}"
                PLATFORM manylinux_2_28_${CMAKE_SYSTEM_PROCESSOR}
                KEEP pyarrow/include pyarrow/libarrow.so.2700 pyarrow/libparquet.so.2700 */licenses)
set(libraries ${arrow}/pyarrow/libparquet.so.2700 ${arrow}/pyarrow/libarrow.so.2700)

quaver_module(tables module.cpp)
target_include_directories(quaver_tables SYSTEM PRIVATE ${arrow}/pyarrow/include ${RAPIDJSON_HEADERS})
target_link_libraries(quaver_tables PRIVATE ${libraries})
# The libraries are built without assertions, and their headers must agree.
target_compile_options(quaver_tables PRIVATE -O2 -DNDEBUG)
set_target_properties(quaver_tables PROPERTIES INSTALL_RPATH $ORIGIN)

install(FILES ${libraries} DESTINATION lib/quaver)
install(DIRECTORY ${arrow}/pyarrow-27.0.0.dist-info/licenses/ DESTINATION share/quaver/licences/arrow)
