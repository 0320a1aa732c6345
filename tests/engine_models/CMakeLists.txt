# Programs that link this get two more SIMD targets, which run the engines on models.
add_library(engine_models OBJECT models.cc)
target_link_libraries(engine_models PRIVATE maskfuse hwy::hwy)
target_include_directories(engine_models PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_compile_options(engine_models PRIVATE -O1)
