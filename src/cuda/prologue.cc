#include "cuda/prologue.h"

#include "base/dtype.h"
#include "cuda/codegen/source.h"
#include "fuse/epilogue.h"
#include "fuse/loop_builder.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker::cuda {
namespace {

using Code = Instruction::Code;

bool is_plain_map(const Kernel& kernel) {
  const auto count = [&](Code code) { return std::ranges::count(kernel.loops[0].code, code, &Instruction::code); };
  return std::holds_alternative<std::monostate>(kernel.head) && kernel.loops.size() == 1 &&
         kernel.loops[0].row_rank == 0 && count(Code::store) == 1 && count(Code::reduce) + count(Code::check) == 0 &&
         kernel.loops[0].code.back().code == Code::store;
}

// Each tile of columns repeats the prologue, and a wide product is bound by arithmetic, where libraries do better.
bool is_narrow(const Dim& columns, DType dtype) {
  constexpr int64_t most_bytes = 640;
  return (most_bytes - columns * static_cast<int64_t>(size_of(dtype))).is_known_nonnegative();
}

// A product of few rows is bound by the time of each step along its depth, which a prologue adds to.
bool is_tall(const Shape& operand) {
  Bindings ones;
  for (const std::string& symbol : symbols_in(operand)) ones[symbol] = 1;
  return product(part(operand, 0, -1)).evaluate(ones) >= operand.back().evaluate(ones);
}

bool is_gate(Value factor) {
  return before_broadcast(factor) != factor && constant_of(before_broadcast(factor)) == nullptr;
}

// The layer alone reads it, and no epilogue can compute it: it comes from a concatenation, or has a gate.
bool is_mapped_by_itself(Value operand) {
  bool is_mapped = false;
  for (; operand.has_one_use() && operand.producer() != nullptr; operand = operand.producer()->input(0)) {
    const Op& op = *operand.producer();
    if (!is_elementwise(op.kind()) || rounds_to(op.kind())) break;
    if (op.kind() == OpKind::mul && is_gate(op.input(1)) && !op.input(0).has_one_use()) return true;
    is_mapped = true;
  }
  return is_mapped && operand.producer() != nullptr && operand.producer()->kind() == OpKind::concat;
}

bool fills_rows(const Loop& loop, const View& matrix) {
  if (matrix.shape.size() != 2 || loop.rank() == 0 || loop.extents.back() != matrix.shape[1] ||
      product(loop.extents) != product(matrix.shape))
    return false;
  const std::optional<View> written = view_of(loop, loop.code.back(), matrix.shape);
  return written && written->place.offset == matrix.place.offset && is_dense(*written) && is_dense(matrix);
}

bool absorb(Loop loop, Product& product, const std::vector<Buffer>& buffers) {
  const View operand = product.lhs;
  const DType dtype = buffers[operand.buffer].dtype;
  const int64_t chunk = 16 / static_cast<int64_t>(size_of(dtype));
  if (!is_narrow(product.rhs.shape.back(), dtype) || !fills_rows(loop, operand) || !is_tall(operand.shape) ||
      !is_float(dtype) || size_of(dtype) == 1 || !operand.shape[1].is_known_multiple_of(chunk))
    return false;
  for (Instruction& x : loop.code) {
    const std::optional<View> source = x.code == Code::load ? view_of(loop, x, operand.shape) : std::nullopt;
    if (!source || buffers[x.buffer].dtype != dtype || source->place.strides[0] == 0 ||
        !is_aligned(source->place, 1, chunk))
      continue;
    x = {.code = Code::head};
    loop.row_rank = 1;
    loop.code.back().buffer = -1;
    product.lhs = *source;
    product.prologue = tidy(std::move(loop));
    return true;
  }
  return false;
}

}  // namespace

bool expects_prologue(const Op& layer) {
  return (layer.kind() == OpKind::dense || is_pointwise(layer)) && is_narrow(layer.result().dim(-1), DType::float16) &&
         is_tall(layer.input(0).shape()) && is_mapped_by_itself(layer.input(0));
}

void fuse_prologues(Program& program) {
  std::vector<std::vector<Kernel*>> users(program.buffers.size());
  for (Kernel& kernel : program.kernels) {
    for (const BufferId buffer : buffers_of(kernel)) users[buffer].push_back(&kernel);
  }
  for (Kernel& kernel : program.kernels) {
    auto* product = std::get_if<Product>(&kernel.head);
    if (product == nullptr) continue;
    const BufferId between = product->lhs.buffer;
    Kernel& map = *users[between][0];
    const bool is_read_again =
        product->rhs.buffer == between || std::ranges::count(kernel.loops[0].code, between, &Instruction::buffer) > 0;
    if (program.buffers[between].role == Buffer::Role::temporary && users[between].size() == 2 && !is_read_again &&
        is_plain_map(map) && absorb(map.loops[0], *product, program.buffers))
      map.loops.clear();
  }
  std::erase_if(program.kernels, [](const Kernel& kernel) { return kernel.loops.empty() && kernel.head.index() == 0; });
}

}  // namespace stoker::cuda
