#include "stoker/graph/dim.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace stoker::testing {
namespace {

TEST(Dim, EqualPolynomialsCompareEqual) {
  const Dim a = Dim::symbol("a");
  const Dim b = Dim::symbol("b");
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ((a * 3 + 2 - a).to_string(), "2*a+2");
  EXPECT_EQ(floor_div(a * b * 768, a * 12), b * 64);
  EXPECT_EQ(exact_div((a + 1) * b, a + 1), b);
  EXPECT_FALSE(exact_div(a + 1, 2));
  EXPECT_EQ(ceil_div(ceil_div(a, 2), 2), ceil_div(a, 4));
  EXPECT_EQ(max(a + 1, 0), a + 1);
}

TEST(Dim, IndicesAreBelowTheirExtent) {
  const Dim length = Dim::symbol("length");
  const Dim row = Dim::index("i0", 7);
  const Dim column = Dim::index("i1", length);
  EXPECT_EQ(floor_div(row * length + column, length), row);
  EXPECT_EQ(floor_mod(row * length + column, length), column);
  EXPECT_NE(floor_div(row + 2, 8), 0);
}

// Whatever is simplified or claimed must agree with plain arithmetic.
TEST(Dim, RandomExpressionsKeepTheirValue) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  for (int trial = 0; trial < 3000; ++trial) {
    const Bindings sizes{{"a", below(9)}, {"b", 1 + below(9)}, {"i", below(4)}};
    std::vector<std::pair<Dim, int64_t>> pool{{Dim::symbol("a"), sizes.at("a")},
                                              {Dim::symbol("b"), sizes.at("b")},
                                              {Dim::index("i", 4), sizes.at("i")},
                                              {2, 2},
                                              {-3, -3},
                                              {4, 4}};
    for (int step = 0; step < 6; ++step) {
      const auto [x, p] = pool[below(static_cast<int>(pool.size()))];
      const auto [y, q] = pool[below(static_cast<int>(pool.size()))];
      const int64_t choice = below(7);
      if (choice == 0) pool.emplace_back(x + y, p + q);
      if (choice == 1) pool.emplace_back(x - y, p - q);
      if (choice == 2) pool.emplace_back(x * y, p * q);
      if (choice == 3) pool.emplace_back(min(x, y), std::min(p, q));
      if (choice == 4) pool.emplace_back(max(x, y), std::max(p, q));
      if (choice > 4 && q != 0)
        pool.emplace_back(floor_div(x, y), std::floor(static_cast<double>(p) / static_cast<double>(q)));
      const auto& [dim, value] = pool.back();
      ASSERT_EQ(dim.evaluate(sizes), value) << dim.to_string();
      ASSERT_TRUE(value >= 0 || !dim.is_known_nonnegative()) << dim.to_string();
    }
  }
}

}  // namespace
}  // namespace stoker::testing
