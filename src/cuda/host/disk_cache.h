#pragma once

#include <optional>
#include <string>

/// Compiled kernels and tuning results, kept between runs in $STOKER_CACHE, $XDG_CACHE_HOME/stoker or ~/.cache/stoker.
/// It only ever saves time: an entry that is missing, damaged or cannot be written is computed again.
namespace stoker::cuda {

std::optional<std::string> read_cached(const std::string& key);
void write_cached(const std::string& key, const std::string& value);

}  // namespace stoker::cuda
