stoker_layer(ir USES base)
set_source_files_properties(elementwise.cc PROPERTIES COMPILE_OPTIONS -O3)
