find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_native PRIVATE maskfuse)
install(TARGETS _native LIBRARY DESTINATION maskfuse COMPONENT python)
