# A program outside maskfuse, which takes it either installed or as a source tree.
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES CXX)

if(MASKFUSE_SOURCE)
  add_subdirectory(${MASKFUSE_SOURCE} maskfuse)
else()
  find_package(maskfuse REQUIRED)
endif()

add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE maskfuse::maskfuse)
