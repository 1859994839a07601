#include "harness.h"

void stoker::fuzz::read(std::string& bytes) { import_entries(stored("model.pb", bytes)); }
