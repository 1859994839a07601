#include "formats/npy.h"

#include "harness.h"

void stoker::fuzz::read(std::string& bytes) { decode_npy(bytes); }
