#pragma once

#include "formats/tf_model.h"

namespace stoker::tf {

/// Gives a graph that TF-TRT converted its original ops back: each TRTEngineOp becomes a call of a function that holds
/// them. An engine that kept only TensorRT's own bytes is left as it is, to be refused if the outputs need it.
void undo_tensorrt(GraphDef& graph);

}  // namespace stoker::tf
