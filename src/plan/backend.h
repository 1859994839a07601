#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fuse/fuse.h"
#include "plan/profile.h"
#include "stoker/report.h"

/// What a back end offers to the runtime. Everything here is safe to call from many threads, and each thing keeps
/// alive what it was made from.
namespace stoker {

/// The tensors have the program's dtypes and sizes. Only a GPU's plan is given any that are on the GPU.
struct Call {
  std::span<const Tensor> inputs;
  std::span<Tensor> outputs;
  std::optional<void*> stream;
  /// The call need not wait for work that the caller can wait for on its stream.
  bool may_return_early = false;
};

/// A program for exact sizes: algorithms chosen, buffers placed.
class Plan {
 public:
  virtual ~Plan() = default;

  virtual void run(const Call& call) const = 0;
  virtual std::vector<Step> steps() const = 0;

  /// The seconds that `count` calls take back to back, with inputs and outputs left on the device.
  virtual double time_calls(const Call& call, int count) const;
  /// The seconds that each step takes.
  virtual std::vector<double> time_steps(const Call& call) const = 0;
};

/// A program compiled and tuned for a profile.
class Engine {
 public:
  virtual ~Engine() = default;
  /// Compiles, times and packs nothing more.
  virtual std::unique_ptr<Plan> plan(const Bindings& sizes) const = 0;
  virtual Records records() const { return {}; }
};

/// A program on a device: the weights, each packed once, and the working memory that all its engines share.
class Module {
 public:
  virtual ~Module() = default;
  virtual std::shared_ptr<const Engine> build(const Profile& profile, const Records& known) = 0;
  virtual Effort effort() const { return {}; }
};

class Backend {
 public:
  virtual ~Backend() = default;
  /// The device, for people.
  virtual std::string name() const = 0;
  virtual Traits traits() const = 0;
  virtual std::shared_ptr<Module> load(Program program) const = 0;

  /// A tensor in the device's own memory.
  virtual Tensor allocate(DType dtype, Extents shape) const { return {dtype, std::move(shape)}; }
  /// A tensor in host memory that the device is quickest to reach.
  virtual Tensor allocate_on_host(DType dtype, Extents shape) const { return {dtype, std::move(shape)}; }
  /// Copies between the host and the device, after the work that is in `stream`, and waits for it.
  virtual void copy(const Tensor& from, Tensor& to, std::optional<void*> stream) const;
};

/// An engine for a device whose plans need no preparation: all that it has to do is make them.
std::shared_ptr<const Engine> engine_of(std::function<std::unique_ptr<Plan>(const Bindings&)> plan);

}  // namespace stoker
