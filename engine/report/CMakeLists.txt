# The page's template, style and script become string literals, so that the executable needs no files.
foreach(part html css js)
  file(READ report.${part} report_${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report.${part})
endforeach()
configure_file(report_parts.h.in ${PROJECT_BINARY_DIR}/generated/report_parts.h @ONLY)

quaver_library(report PUBLIC quaver_io)
target_include_directories(quaver_report PRIVATE ${PROJECT_BINARY_DIR}/generated)
