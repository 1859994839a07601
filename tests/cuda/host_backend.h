#pragma once

#include "cuda/codegen/generate.h"
#include "plan/backend.h"
#include "stoker/options.h"

namespace stoker::testing {

/// Where a kernel can be generated in several ways, the host back end takes this one, counting round.
struct Variant {
  int index = 0;
  int count = 1;  ///< The most ways that any kernel had, once a plan is made.
};

/// The CUDA back end without a GPU or its libraries: the same programs and generated source, compiled for the host.
std::unique_ptr<Backend> host_backend(Precision precision, const cuda::Target& target, Variant& variant);

}  // namespace stoker::testing
