# pylibCZIrw has no wheel for this Python, and by itself its build clones and compiles each library
# that it needs. This builds it against the system's, and without optimising, which tests can spare.
foreach(library EIGEN3 LIBCURL RAPIDJSON ZSTD)
    set(LIBCZI_BUILD_PREFER_EXTERNALPACKAGE_${library} ON CACHE BOOL "" FORCE)
endforeach()
set(zstd_DIR "${CMAKE_CURRENT_LIST_DIR}" CACHE PATH "" FORCE)
set(CMAKE_CXX_FLAGS_RELEASE "-DNDEBUG" CACHE STRING "" FORCE)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
