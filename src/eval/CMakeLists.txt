stoker_layer(eval USES ir)
set_source_files_properties(contract.cc PROPERTIES COMPILE_OPTIONS -O3)
