# Debian's own file offers its static library first, which cannot be linked into a Python module.
add_library(zstd::libzstd_shared INTERFACE IMPORTED GLOBAL)
target_link_libraries(zstd::libzstd_shared INTERFACE zstd)
