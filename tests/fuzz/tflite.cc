#include "harness.h"

void stoker::fuzz::read(std::string& bytes) {
  if (bytes.size() > 8) import_entries(stored("model.tflite", bytes.replace(4, 4, "TFL3")));
}
