#include "cpu/ending.h"

#include <cmath>
#include <limits>

#include "fuse/epilogue.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker::cpu {
namespace {

using Code = Instruction::Code;
using Kind = EndingStep::Kind;
using Columns = std::vector<float>;

constexpr float infinity = std::numeric_limits<float>::infinity();

bool is_all(const Columns& numbers, float value) { return std::ranges::count(numbers, value) == std::ssize(numbers); }

// array * scale + shift, or the shift alone.
struct Term {
  Columns scale;
  Columns shift;
  std::optional<Matrix> array;

  // Makes it op(term, constant), if that is such a term too.
  bool take(OpKind op, const Columns& constant) {
    const auto has_inverse = [](float x) { return std::isnormal(1 / x); };
    const bool scales = op == OpKind::mul || (op == OpKind::div && std::ranges::all_of(constant, has_inverse));
    const auto is_finite = [](float x) { return std::isfinite(x); };
    if (scales ? !std::ranges::all_of(constant, is_finite) : op != OpKind::add && op != OpKind::sub) return false;
    for (std::size_t i = 0; i < shift.size(); ++i) {
      const float x = op == OpKind::div ? 1 / constant[i] : op == OpKind::sub ? -constant[i] : constant[i];
      if (scales) scale[i] *= x;
      shift[i] = scales ? shift[i] * x : shift[i] + x;
    }
    return true;
  }
};

// Reads an epilogue as steps. Scales and shifts that follow each other become one.
class StepReader {
 public:
  StepReader(const Loop& loop, const Shape& shape, const std::vector<Buffer>& buffers, const Bindings& sizes)
      : loop_(loop), shape_(shape), buffers_(buffers), sizes_(sizes), columns_(shape[1].value()) {}

  // Adds the instruction that reads `from`, or nothing.
  bool take(Register from, const Instruction& x) {
    if (x.code != Code::apply || x.dtype != DType::float32 || x.op == OpKind::cast || x.op == OpKind::select)
      return false;
    if (is_unary(x.op)) return take_unary(x.op);
    const std::optional<Term> other = term_at(x.operands[x.operands[0] == from ? 1 : 0]);
    if (!other || (x.operands[0] != from && (x.op == OpKind::sub || x.op == OpKind::div))) return false;
    if (other->array) return take_array(x.op, *other);
    if (x.op != OpKind::max && x.op != OpKind::min) return take_constant(x.op, other->shift);
    if (std::ranges::any_of(other->shift, [](float limit) { return std::isnan(limit); })) return false;
    x.op == OpKind::max ? clamp(other->shift, all(infinity)) : clamp(all(-infinity), other->shift);
    return true;
  }

  std::vector<EndingStep> steps;

 private:
  Columns all(float value) const { return Columns(columns_, value); }
  bool ends_in(Kind kind) const { return !steps.empty() && steps.back().kind == kind; }

  std::optional<Term> term_at(Register r) const {
    const Instruction& x = loop_.code[r];
    if (x.dtype != DType::float32) return {};
    if (x.code == Code::constant) return Term{all(0), all(x.value.values<float>()[0])};
    if (x.code == Code::load) return loaded(x);
    if (x.code != Code::apply || x.operands.size() != 2) return {};
    std::optional<Term> left = term_at(x.operands[0]);
    const std::optional<Term> right = left ? term_at(x.operands[1]) : std::nullopt;
    return right && !right->array && left->take(x.op, right->shift) ? left : std::nullopt;
  }

  std::optional<Term> loaded(const Instruction& load) const {
    const std::optional<View> view = view_of(loop_, load, shape_);
    const Buffer& buffer = buffers_[load.buffer];
    if (!view || !is_storable(buffer.dtype) || (view->place.strides[1] != 1 && columns_ != 1)) return {};
    if (buffer.role != Buffer::Role::constant || buffer.dtype != DType::float32 || !is_per_column(*view))
      return Term{all(1), all(0), matrix_of(*view, buffers_, sizes_)};
    const std::span<const float> numbers =
        buffer.contents.values<float>().subspan(view->place.offset.evaluate(sizes_), columns_);
    return Term{all(0), {numbers.begin(), numbers.end()}};
  }

  bool take_constant(OpKind op, const Columns& constant) {
    Term term = ends_in(Kind::affine) ? Term{steps.back().first, steps.back().second} : Term{all(1), all(0)};
    if (!term.take(op, constant)) return false;
    if (ends_in(Kind::affine)) steps.pop_back();
    steps.push_back({Kind::affine, term.scale, term.shift});
    return true;
  }

  bool take_array(OpKind op, Term term) {
    if (op == OpKind::mul && term.array->dtype == DType::float32 && is_all(term.scale, 1) && is_all(term.shift, 0)) {
      steps.push_back({Kind::multiply, {}, {}, *term.array});
      return true;
    }
    if (op != OpKind::add && op != OpKind::sub) return false;
    if (op == OpKind::sub) term.take(OpKind::mul, all(-1));
    if (!is_all(term.shift, 0)) take_constant(OpKind::add, term.shift);
    steps.push_back({Kind::add, term.scale, {}, *term.array});
    return true;
  }

  bool take_unary(OpKind op) {
    if (op == OpKind::round_int8 || op == OpKind::round_uint8) {
      op == OpKind::round_int8 ? clamp(all(-128), all(127)) : clamp(all(0), all(255));
      steps.push_back({Kind::round});
      return true;
    }
    if (find_unary(op) != nullptr) steps.push_back({.kind = Kind::unary, .unary = find_unary(op), .op = op});
    return find_unary(op) != nullptr;
  }

  void clamp(const Columns& lowest, const Columns& highest) {
    if (!ends_in(Kind::clamp)) steps.push_back({Kind::clamp, all(-infinity), all(infinity)});
    for (Columns* limits : {&steps.back().first, &steps.back().second}) {
      for (std::size_t i = 0; i < columns_; ++i) (*limits)[i] = std::clamp((*limits)[i], lowest[i], highest[i]);
    }
  }

  const Loop& loop_;
  const Shape& shape_;
  const std::vector<Buffer>& buffers_;
  const Bindings& sizes_;
  std::size_t columns_;
};

// Storing in 8 bits saturates and rounds by itself.
void drop_last_rounding(std::vector<EndingStep>& steps, DType stored) {
  if (size_of(stored) != 1 || steps.empty() || steps.back().kind != Kind::round) return;
  steps.pop_back();
  const float lowest = stored == DType::int8 ? -128 : 0;
  if (is_all(steps.back().first, lowest) && is_all(steps.back().second, lowest + 255)) steps.pop_back();
}

}  // namespace

Matrix matrix_of(const View& view, const std::vector<Buffer>& buffers, const Bindings& sizes) {
  const DType dtype = buffers[view.buffer].dtype;
  const auto size = static_cast<int64_t>(size_of(dtype));
  return {view.buffer, dtype, view.place.offset.evaluate(sizes) * size, view.place.strides[0].evaluate(sizes) * size,
          size};
}

Register Ending::take_steps(const Loop& loop, Register start, const Shape& shape, const std::vector<Buffer>& buffers,
                            const Bindings& sizes) {
  StepReader reader(loop, shape, buffers, sizes);
  Register done = start;
  std::optional<Register> next = only_reader(loop, done);
  for (; next && reader.take(done, loop.code[*next]); next = only_reader(loop, done)) done = *next;
  steps = std::move(reader.steps);

  const std::optional<View> target =
      next && loop.code[*next].code == Code::store ? view_of(loop, loop.code[*next], shape) : std::nullopt;
  if (target && (target->place.strides[1] == 1 || shape[1] == 1) && is_storable(buffers[target->buffer].dtype))
    result = matrix_of(*target, buffers, sizes);
  drop_last_rounding(steps, result.dtype);
  return done;
}

std::optional<Kernel> Ending::take_epilogue(const Kernel& kernel, const std::vector<Buffer>& buffers,
                                            const Bindings& sizes) {
  const Shape whole = result_shape(kernel.head);
  const Shape shape{product(part(whole, 0, -1)), whole.back()};
  const Register done = take_steps(kernel.loops[0], head_register(kernel.loops[0]), shape, buffers, sizes);
  const bool is_whole = result.buffer >= 0;
  if (!is_whole) result = matrix_of({kernel.spill, shape, {0, dense_strides(shape)}}, buffers, sizes);
  if (shape[0] == 1) result.row_stride = shape[1].value() * result.element_size;
  if (bias.empty()) take_first_steps();
  return is_whole ? std::nullopt : std::optional<Kernel>({{}, {remainder_of(kernel, done)}, -1, kernel.source});
}

void Ending::take_first_steps() {
  auto step = steps.begin();
  const auto next_is = [&](Kind kind) { return step != steps.end() && step->kind == kind; };
  if (next_is(Kind::affine) && is_all(step->first, 1)) bias = step++->second;
  if (next_is(Kind::add) && is_all(step->first, 1) && step->array.dtype == DType::float32) addend = step++->array;
  clamps = next_is(Kind::clamp) && is_all(step->first, step->first[0]) && is_all(step->second, step->second[0]);
  if (clamps) {
    lowest = step->first[0];
    highest = step++->second[0];
  }
  steps.erase(steps.begin(), step);
}

}  // namespace stoker::cpu
