#pragma once

#include <string>

namespace stoker::testing {

/// A folder of a test's own, removed with it.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string operator/(const std::string& name) const { return folder_ + "/" + name; }

 private:
  std::string folder_;
};

/// A path under tests/models.
inline std::string model_path(const std::string& name) { return STOKER_SOURCE_DIR "/tests/models/" + name; }

}  // namespace stoker::testing
