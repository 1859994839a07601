#pragma once

#include <string_view>

#include "stoker/tensor.h"

namespace stoker::host {

/// uint8 [frames, height, width, 3], each frame drawn over the one before.
Tensor decode_gif(std::string_view bytes);

}  // namespace stoker::host
