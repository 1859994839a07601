#include "cpu/backend.h"

#include <hwy/targets.h>

#include "support/cases.h"

namespace stoker::testing {
namespace {

using CpuBackend = ::testing::TestWithParam<Case>;

TEST_P(CpuBackend, MatchesEvaluator) {
  for (const int threads : {1, 3}) expect_as_evaluator(GetParam(), *cpu::open_backend(threads), 1e-5);
}

TEST_P(CpuBackend, IsNearEvaluatorInBfloat16) {
  expect_as_evaluator(GetParam(), *cpu::open_backend(2, Precision::bf16), 4e-2);
}

TEST_P(CpuBackend, MatchesEvaluatorOnNarrowerVectors) {
  for (const int64_t missing : {HWY_AVX3, HWY_AVX3 | HWY_AVX2}) {
    hwy::DisableTargets(missing);
    expect_as_evaluator(GetParam(), *cpu::open_backend(2), 1e-5);
  }
  hwy::DisableTargets(0);
}

TEST(CpuLevels, AreMultipliedAsBytes) {
  for (const char* name : {"int8_layers", "int8_products"})
    expect_products_of_bytes(name, cpu::open_backend(1)->traits());
}

INSTANTIATE_TEST_SUITE_P(Cases, CpuBackend, ::testing::ValuesIn(all_cases()), name_of_case);

}  // namespace
}  // namespace stoker::testing
