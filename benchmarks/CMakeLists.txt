foreach(program IN ITEMS first_calls queued_calls)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE stoker::stoker)
endforeach()
