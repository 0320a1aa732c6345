# Most files here are shorter than the standard headers that they include.
option(MASKFUSE_UNITY "Compile each folder's sources as one, which shortens a clean build" OFF)

# A source with flags of its own is left alone, and one that has a UNITY_GROUP keeps it.
function(unify_folders target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MASKFUSE_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  # Highway includes the SIMD sources once for each target.
  list(FILTER sources EXCLUDE REGEX "/cpu/(simd|engines)/|^[$]<")
  foreach(source IN LISTS sources)
    get_source_file_property(group ${source} UNITY_GROUP)
    if(NOT group)
      cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE folder)
      string(REGEX REPLACE ".*/([^/]+)/([^/]+)/[^/]+$" "\\1_\\2" group ${folder})
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
