cmake_minimum_required(VERSION 3.24)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+[.][0-9]+[.][0-9]+" version "${version}")
project(maskfuse VERSION ${version} LANGUAGES CXX)

option(MASKFUSE_PYTHON "Build the Python module" OFF)
option(MASKFUSE_CUDA_ON_HOST "Build the CUDA kernels for the host too, for the Python tests" OFF)
option(MASKFUSE_ENGINE_MODELS "Add models of AMX and AVX512-BF16 to the Python module, for its tests" OFF)
option(MASKFUSE_TESTS "Build the C++ tests" OFF)
option(MASKFUSE_EXAMPLES "Build the C++ example and the benchmark's C++ program" OFF)
set(MASKFUSE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(MASKFUSE_SANITIZE)
  add_compile_options(-fsanitize=${MASKFUSE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${MASKFUSE_SANITIZE})
endif()
if(MASKFUSE_SANITIZE MATCHES fuzzer)
  # Atheris's runtime lacks two checks, and tracing every comparison stalls the kernels.
  add_compile_options(-fno-sanitize=function,vptr -fno-sanitize-coverage=trace-cmp -Wno-pass-failed)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)
include(cmake/highway.cmake)
include(cmake/unity.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER sources EXCLUDE REGEX "/src/backends/cuda/")
add_library(maskfuse STATIC ${sources})
add_library(maskfuse::maskfuse ALIAS maskfuse)
target_compile_features(maskfuse PUBLIC cxx_std_20)
target_include_directories(maskfuse
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE src)
target_link_libraries(maskfuse PRIVATE $<LINK_ONLY:OpenMP::OpenMP_CXX> hwy::hwy)
# Only where it is needed, as with it Clang refuses a lambda that captures a structured binding.
set_source_files_properties(
  src/core/threads.cc src/backends/cpu/simd/float.cc src/backends/cpu/simd/double.cc PROPERTIES
  COMPILE_FLAGS "${OpenMP_CXX_FLAGS}" INCLUDE_DIRECTORIES "${OpenMP_CXX_INCLUDE_DIRS}")
if(MASKFUSE_SANITIZE MATCHES address)
  # These checks on every vector temporary make the kernels four times as slow to compile.
  set_source_files_properties(src/backends/cpu/simd/float.cc src/backends/cpu/simd/double.cc PROPERTIES
    COMPILE_OPTIONS "-fno-sanitize-address-use-after-scope;-fno-sanitize=null,alignment,object-size,pointer-overflow")
endif()
# Kernels say where they want a fused multiply-add. One that the compiler added would make the bits
# depend on which copy of a loop ran.
target_compile_options(maskfuse PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off>
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)
set_target_properties(maskfuse PROPERTIES CXX_VISIBILITY_PRESET hidden)

include(cmake/cuda.cmake)
unify_folders(maskfuse)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()
if(MASKFUSE_TESTS OR MASKFUSE_ENGINE_MODELS)
  add_subdirectory(tests/engine_models)
endif()
if(MASKFUSE_PYTHON)
  add_subdirectory(python)
endif()
if(MASKFUSE_EXAMPLES)
  add_executable(maskfuse_bench bench/attention.cc)
  add_executable(maskfuse_bench_planning bench/planning.cc)
  add_executable(maskfuse_example examples/attention.cc)
  target_link_libraries(maskfuse_bench PRIVATE maskfuse::maskfuse)
  target_link_libraries(maskfuse_bench_planning PRIVATE maskfuse::maskfuse)
  target_include_directories(maskfuse_bench_planning PRIVATE src)
  target_link_libraries(maskfuse_example PRIVATE maskfuse::maskfuse)
endif()
if(MASKFUSE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  if(MASKFUSE_EXAMPLES)
    add_test(NAME example COMMAND maskfuse_example)
    set_tests_properties(example PROPERTIES
      PASS_REGULAR_EXPRESSION "1 1.5 2.33333 3.75\n1 1.5 1.5 1.5\n$")
  endif()
endif()
