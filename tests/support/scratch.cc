#include "support/scratch.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

namespace stoker::testing {

Scratch::Scratch() : folder_(::testing::TempDir() + "stoker-XXXXXX") { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace stoker::testing
