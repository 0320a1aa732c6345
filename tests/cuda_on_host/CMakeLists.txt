# A Python module for the tests: the CUDA back end, compiled for the host against a stand-in for the
# GPU. Its objects come before the library's, so the linker takes none of the back end from there.
set(translated ${CMAKE_CURRENT_BINARY_DIR}/translated)
file(GLOB_RECURSE originals CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src ${back_end}/*)
foreach(original IN LISTS originals)
  string(REGEX REPLACE "[.]cu$" ".cu.cc" copy ${translated}/${original})
  set(command ${CMAKE_CURRENT_SOURCE_DIR}/translate.py ${PROJECT_SOURCE_DIR}/src/${original})
  add_custom_command(OUTPUT ${copy} COMMAND Python::Interpreter ${command} ${copy} DEPENDS ${command})
  list(APPEND copies ${copy})
endforeach()
list(FILTER copies EXCLUDE REGEX "/(absent|band_strips|strip_list|tasks)[.]cc$")

file(GLOB machine CONFIGURE_DEPENDS machine/*.cc)
nanobind_add_module(cuda_on_host NB_SUPPRESS_WARNINGS NOMINSIZE module.cc cache.cc ${machine} ${copies})
target_link_libraries(cuda_on_host PRIVATE maskfuse)
target_include_directories(cuda_on_host BEFORE PRIVATE . ${translated} ${PROJECT_SOURCE_DIR}/src)
target_precompile_headers(cuda_on_host PRIVATE headers/toolkit.h)
set_source_files_properties(module.cc cache.cc machine/fiber.cc PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
unify_folders(cuda_on_host)

# Like nvcc, the compiler fuses the multiplications and additions that it can.
target_compile_options(cuda_on_host PRIVATE -O2 -ffp-contract=fast -fno-strict-aliasing
  -Wno-narrowing -Wno-psabi $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-march=x86-64-v3>)
set_target_properties(cuda_on_host PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/python/support)
