find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# DLPack's makers ship its header in this package. Debian's is too old to have the exchange API.
execute_process(COMMAND ${Python_EXECUTABLE} -c
  "from importlib.metadata import distribution as d; print(d('apache-tvm-ffi').locate_file('tvm_ffi'))"
  OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${bindings})
# Every attention call runs these, and nanobind would optimise them for size.
set_source_files_properties(bindings/arrays.cc bindings/attention.cc bindings/tensors.cc
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
target_link_libraries(_native PRIVATE maskfuse $<$<BOOL:${MASKFUSE_ENGINE_MODELS}>:engine_models>)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/src)  # For the benchmark's probes.
target_include_directories(_native SYSTEM PRIVATE ${tvm_ffi}/include)
target_compile_definitions(_native PRIVATE MASKFUSE_VERSION="${PROJECT_VERSION}")
unify_folders(_native)
install(TARGETS _native LIBRARY DESTINATION maskfuse COMPONENT python)

# A shared Highway travels beside the module, so that a wheel needs none on the system.
get_target_property(highway_type hwy::hwy TYPE)
if(highway_type STREQUAL SHARED_LIBRARY)
  install(FILES $<TARGET_FILE:hwy::hwy> RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy>
    DESTINATION maskfuse COMPONENT python)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
endif()

# The stub is written among the sources, where mypy and editors look for it. Writing it imports the
# module, which plain Python cannot do with a sanitized one.
if(NOT MASKFUSE_SANITIZE)
  set(stub ${CMAKE_CURRENT_SOURCE_DIR}/maskfuse/_native.pyi)
  nanobind_add_stub(stub
    MODULE _native OUTPUT ${stub} PYTHON_PATH $<TARGET_FILE_DIR:_native> DEPENDS _native)
  install(FILES ${stub} DESTINATION maskfuse COMPONENT python)
endif()

if(MASKFUSE_CUDA_ON_HOST)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/cuda_on_host cuda_on_host)
endif()
