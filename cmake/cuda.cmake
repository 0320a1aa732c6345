# The CUDA back end. pip builds it unasked where there is a toolkit that is new enough.
set(least_toolkit 12.5)
set(has_toolkit OFF)
if(SKBUILD AND NOT DEFINED MASKFUSE_CUDA)
  find_package(CUDAToolkit ${least_toolkit} QUIET)
  set(has_toolkit ${CUDAToolkit_FOUND})
endif()
option(MASKFUSE_CUDA "Build the CUDA back end" ${has_toolkit})
set(MASKFUSE_CUDA_ARCHITECTURES "" CACHE STRING
  "The cards to make machine code for, such as 80;120. By default, all that nvcc knows")

# Its schedules are plain C++, so every build has them and can test them.
set(back_end ${PROJECT_SOURCE_DIR}/src/backends/cuda)
set(schedules ${back_end}/planning/band_strips.cc ${back_end}/planning/strip_list.cc
  ${back_end}/planning/tasks.cc)
target_sources(maskfuse PRIVATE ${schedules})
set_source_files_properties(${schedules} PROPERTIES UNITY_GROUP schedules)  # Linked on their own.
if(NOT MASKFUSE_CUDA)
  target_sources(maskfuse PRIVATE ${back_end}/absent.cc)
  return()
endif()

find_package(CUDAToolkit ${least_toolkit} REQUIRED)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "CUDA compiler")
set(CMAKE_CUDA_ARCHITECTURES OFF)
set_target_properties(maskfuse PROPERTIES CUDA_ARCHITECTURES OFF)
enable_language(CUDA)

# Code for 86 also runs on 89. Any other card compiles the first one's PTX when it loads the module.
set(cards ${MASKFUSE_CUDA_ARCHITECTURES})
if(NOT cards)
  set(cards 80 86 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND cards 100 120)
  endif()
endif()
list(TRANSFORM cards REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0"
  OUTPUT_VARIABLE portable_targets)
list(GET cards 0 first)
list(APPEND portable_targets -gencode=arch=compute_${first},code=compute_${first} --threads=0)
set(hopper_targets -gencode=arch=compute_90a,code=sm_90a)  # Its instructions exist there alone.

# CUTLASS's headers from CUTLASS_ROOT or the system, else from its pinned package.
find_path(CUTLASS_INCLUDE_DIR cute/arch/mma_sm90.hpp HINTS ${CUTLASS_ROOT} PATH_SUFFIXES include)
if(NOT CUTLASS_INCLUDE_DIR)
  include(FetchContent)
  FetchContent_Declare(cutlass
    URL https://files.pythonhosted.org/packages/21/6b/e86fc2fd536dd4b8bd2209aa31d7002610c501b0802337787eac9c9b328c/nvidia_cutlass-4.2.0.0-py3-none-any.whl
    URL_HASH SHA256=f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6
    DOWNLOAD_NAME cutlass.zip)
  FetchContent_MakeAvailable(cutlass)
  set(CUTLASS_INCLUDE_DIR ${cutlass_SOURCE_DIR}/cutlass_library/source/include)
endif()

file(GLOB_RECURSE host CONFIGURE_DEPENDS ${back_end}/*.cc)
list(REMOVE_ITEM host ${schedules} ${back_end}/absent.cc)
file(GLOB_RECURSE portable CONFIGURE_DEPENDS ${back_end}/*.cu)
file(GLOB hopper CONFIGURE_DEPENDS ${back_end}/sm90/*.cu)
list(REMOVE_ITEM portable ${hopper})
# At its default level, the assembler's eagerness costs these kernels spills.
set_source_files_properties(${back_end}/sm80/kernels.cu PROPERTIES
  COMPILE_OPTIONS -Xptxas=--register-usage-level=3,--warn-on-spills)

if(CMAKE_VERSION VERSION_LESS 3.25.2)  # The first to know nvcc's flag for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
foreach(family portable hopper)
  set(kernels maskfuse_${family}_kernels)
  add_library(${kernels} OBJECT ${${family}})
  set_target_properties(${kernels} PROPERTIES CUDA_STANDARD 20 CUDA_EXTENSIONS OFF CUDA_VISIBILITY_PRESET hidden)
  target_compile_options(${kernels} PRIVATE ${${family}_targets} --expt-relaxed-constexpr
    -diag-suppress=554)  # It overlooks the `requires` on the conversion of a view.
  target_include_directories(${kernels} PRIVATE include src)
  target_include_directories(${kernels} SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
  unify_folders(${kernels})
  target_sources(maskfuse PRIVATE $<TARGET_OBJECTS:${kernels}>)
endforeach()

target_sources(maskfuse PRIVATE ${host})
target_link_libraries(maskfuse PRIVATE CUDA::cudart_static)
