#include "export/quantize_rewriter.h"

#include <utility>

#include "base/text.h"
#include "ir/axes.h"

namespace stoker::tflite {

void share_constants(Subgraph& subgraph) {
  std::map<std::pair<Extents, std::string_view>, TensorId> known;
  for (Operator& op : subgraph.operators) {
    for (TensorId& id : op.inputs) {
      const Tensor* data = constant_reals(subgraph, id);
      if (data == nullptr || data->size() < 2) continue;
      id = known.try_emplace({data->shape(), {static_cast<const char*>(data->data()), data->byte_size()}}, id)
               .first->second;
    }
  }
}

Rewriter::Rewriter(Model& model, int number)
    : old(std::exchange(model.subgraphs[number], {})),
      model_(model),
      number_(number),
      new_{old.name},
      versions_(old.tensors.size()) {
  // The outputs' names are kept for them.
  for (const TensorId id : old.outputs) name_counts_[old.tensors[id].name] = 1;
}

std::string Rewriter::unique(const std::string& name) {
  const int count = name_counts_[name]++;
  return count == 0 ? name : text("{}/{}", name, count);
}

TensorId Rewriter::add_tensor(TensorDef like, const Storage& storage) {
  like.name = unique(like.name);
  if (storage) std::tie(like.dtype, like.quantization) = std::pair(storage->dtype, storage->quantization());
  new_.tensors.push_back(std::move(like));
  return static_cast<TensorId>(new_.tensors.size()) - 1;
}

void Rewriter::add_input(const Storage& storage) {
  const TensorId id = old.inputs[new_.inputs.size()];
  new_.inputs.push_back(write(id, storage));
  new_.tensors.back().name = old.tensors[id].name;
}

TensorId Rewriter::write(TensorId id, const Storage& storage) {
  return versions_[id].emplace_back(add_tensor(old.tensors[id], storage));
}

TensorId Rewriter::constant(TensorId id, const Tensor& data, const std::optional<Quantization>& quantization) {
  return add_tensor({old.tensors[id].name, data.dtype(), data.shape(), data, quantization}, {});
}

TensorId Rewriter::converted(TensorId tensor, const Storage& storage) {
  // No kernel goes straight from int16 to uint8, and only recent ones from 8 bits to 16.
  const DType from = new_.tensors[tensor].dtype;
  if (storage && from == DType::int16 && storage->dtype == DType::uint8)
    tensor = converted(tensor, recast(*storage, DType::int8));
  if (storage && size_of(from) == 1 && storage->dtype == DType::int16) tensor = converted(tensor, {});
  const TensorId result = add_tensor({new_.tensors[tensor].name, DType::float32, new_.tensors[tensor].shape}, storage);
  add({storage ? "QUANTIZE" : "DEQUANTIZE", {tensor}, {result}});
  return result;
}

TensorId Rewriter::read(TensorId id, const Storage& storage) {
  for (const TensorId version : versions_[id]) {
    if (levels_of(new_.tensors[version]) == storage) return version;
  }
  const std::optional<Tensor>& data = old.tensors[id].data;
  if (data && (!storage || !is_real(old, id))) return write(id, {});
  const TensorId made = data ? constant(id, to_levels(*data, *storage), storage->quantization())
                             : converted(versions_[id].at(0), storage);
  return versions_[id].emplace_back(made);
}

void Rewriter::copy(Operator op, const Storage& storage) {
  for (TensorId& id : op.inputs) id = is_real(old, id) ? read(id, storage) : read(id);
  for (TensorId& id : op.outputs) id = write(id, is_real(old, id) ? storage : Storage());
  add(std::move(op));
}

void Rewriter::finish(const std::function<Storage(std::size_t)>& outputs) && {
  for (const TensorId id : old.outputs) {
    const std::size_t number = new_.outputs.size();
    TensorId tensor = is_real(old, id) ? read(id, outputs(number)) : read(id);
    // As Writer::finish has it, an output is a tensor of its own unless it was handed through.
    const bool passes = number < old.inputs.size() && old.inputs[number] == id && new_.inputs[number] == tensor;
    if (!passes && (contains(new_.inputs, tensor) || contains(new_.outputs, tensor)))
      tensor = converted(tensor, levels_of(new_.tensors[tensor]));
    if (!contains(old.inputs, id)) new_.tensors[tensor].name = old.tensors[id].name;
    new_.outputs.push_back(tensor);
  }
  for (Signature& signature : model_.signatures) {
    if (signature.subgraph != number_) continue;
    for (auto& [name, id] : signature.inputs) id = new_.inputs[positions(old.inputs, {id})[0]];
    for (auto& [name, id] : signature.outputs) id = new_.outputs[positions(old.outputs, {id})[0]];
  }
  model_.subgraphs[number_] = std::move(new_);
}

}  // namespace stoker::tflite
