#pragma once

#include <gtest/gtest.h>

#include <ostream>

#include "plan/backend.h"
#include "support/sketch.h"

namespace stoker::testing {

/// A small graph that every back end must compute as the evaluator does.
struct Case {
  std::string name;
  Drawing drawing;
  std::vector<Bindings> sizes{{{"n", 3}, {"m", 5}}, {{"n", 1}, {"m", 1}}};
  /// The error that it must end in, if any.
  std::string fault;
  bool runs_in_bfloat16 = false;

  friend std::ostream& operator<<(std::ostream& out, const Case& x) { return out << x.name; }
};

std::vector<Case> loop_cases();
std::vector<Case> head_cases();
std::vector<Case> all_cases();

inline std::string name_of_case(const ::testing::TestParamInfo<Case>& info) { return info.param.name; }

/// Optimizes unless layers are rounded already, legalizes and fuses, and verifies the graph after each pass.
Program compile_checked(Graph& graph, const Traits& traits);

/// That the case of this name is not quietly computed in floats.
void expect_products_of_bytes(const std::string& name, const Traits& traits);

/// Runs the case at each of its sizes. `again` says whether to run the same plan once more.
void expect_as_evaluator(const Case& test, const Backend& backend, double tolerance,
                         const std::function<bool()>& again = {});

}  // namespace stoker::testing
