include(FetchContent)
set(INSTALL_GTEST OFF)
FetchContent_Declare(GTest
  GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS)
FetchContent_MakeAvailable(GTest)

file(GLOB_RECURSE tests CONFIGURE_DEPENDS *_test.cc support/*.cc)
add_executable(maskfuse_tests ${tests} ../fuzz/api.cc)
target_link_libraries(maskfuse_tests PRIVATE maskfuse engine_models GTest::gtest_main)
target_include_directories(maskfuse_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
unify_folders(maskfuse_tests)
add_test(NAME api COMMAND maskfuse_tests --gtest_brief=1)

if(MASKFUSE_SANITIZE MATCHES fuzzer)
  add_executable(fuzz_api ../fuzz/api.cc)
  target_link_libraries(fuzz_api PRIVATE maskfuse -fsanitize=fuzzer)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CROSSCOMPILING)
  set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
  if(MASKFUSE_SANITIZE)
    set(sanitize -DCMAKE_CXX_FLAGS=-fsanitize=${MASKFUSE_SANITIZE})
  endif()
  add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
  add_test(NAME find_package COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/consumer ${CMAKE_CURRENT_BINARY_DIR}/consumer
    --build-generator ${CMAKE_GENERATOR}
    --build-options -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
      ${sanitize}
    --test-command consumer)
  set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
  set_tests_properties(find_package PROPERTIES FIXTURES_REQUIRED installed)
endif()
