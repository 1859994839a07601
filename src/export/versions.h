#pragma once

#include "formats/tflite/model.h"

namespace stoker::tflite {

/// Gives each builtin the lowest version whose kernel has the dtypes, ranks and options that it uses, so that the file
/// runs on the oldest interpreter that can run it.
void choose_versions(Model& model);

}  // namespace stoker::tflite
