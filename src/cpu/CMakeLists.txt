find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
stoker_layer(cpu USES plan LINKS DNNL::dnnl hwy::hwy Threads::Threads)
# Their plain loops are worth vectorizing.
set_source_files_properties(attention.cc patches.cc run_tiles.cc winograd.cc PROPERTIES COMPILE_OPTIONS -O3)
