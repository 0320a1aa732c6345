# Highway from the system where it has one, else a pinned download.
find_package(hwy 1.0.3 QUIET)
if(NOT hwy_FOUND)
  include(FetchContent)
  foreach(part CONTRIB EXAMPLES TESTS)
    set(HWY_ENABLE_${part} OFF CACHE BOOL "")
  endforeach()
  # An installed maskfuse looks for Highway beside it.
  set(HWY_ENABLE_INSTALL ${PROJECT_IS_TOP_LEVEL} CACHE BOOL "")
  FetchContent_Declare(hwy
    GIT_REPOSITORY https://github.com/google/highway.git GIT_TAG 1.2.0 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(hwy)
  if(NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endif()
