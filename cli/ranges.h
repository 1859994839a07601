#pragma once

#include "stoker/options.h"

/// {signature: {layer: {"signed": bool, "magnitudes": [number...], and optionally "means", "deviations", "count"}}}
namespace stoker::cli {

std::map<std::string, Ranges> read_ranges(const std::string& path);
void write_ranges(const std::string& path, const std::map<std::string, Ranges>& ranges);

}  // namespace stoker::cli
