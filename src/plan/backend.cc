#include "plan/backend.h"

#include "base/stopwatch.h"
#include "base/strided.h"

namespace stoker {
namespace {

class PlainEngine final : public Engine {
 public:
  explicit PlainEngine(std::function<std::unique_ptr<Plan>(const Bindings&)> make) : make_(std::move(make)) {}
  std::unique_ptr<Plan> plan(const Bindings& sizes) const override { return make_(sizes); }

 private:
  std::function<std::unique_ptr<Plan>(const Bindings&)> make_;
};

}  // namespace

// These defaults are right for any device whose memory is the host's.

double Plan::time_calls(const Call& call, int count) const {
  const Stopwatch stopwatch;
  for (int i = 0; i < count; ++i) run(call);
  return stopwatch.seconds();
}

void Backend::copy(const Tensor& from, Tensor& to, std::optional<void*> /*stream*/) const { copy_elements(from, to); }

std::shared_ptr<const Engine> engine_of(std::function<std::unique_ptr<Plan>(const Bindings&)> plan) {
  return std::make_shared<PlainEngine>(std::move(plan));
}

}  // namespace stoker
