"""Writes .tflite files op by op, with LiteRT's results for them."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

from .common import save_call


def type_code(dtype):
    name = "STRING" if np.dtype(dtype).kind == "S" else np.dtype(dtype).name.upper()
    return getattr(schema.TensorType, name)


def string_bytes(strings):
    ends = np.cumsum([4 * (strings.size + 2), *map(len, strings.flat)])
    return np.int32([strings.size, *ends]).tobytes() + b"".join(strings.flat)


class Subgraph:
    """A tensor is its number. `grid` is a scale and a zero point, or scales and the axis that they lie along."""

    def __init__(self, model=None):
        self.model = model or schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.number = len(self.model.subgraphs)
        self.own = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.own)
        self.samples = {}

    def tensor(self, dtype, shape=(), grid=None, name=None, **fields):
        code = schema.TensorType.RESOURCE if dtype is None else type_code(dtype)
        tensor = schema.TensorT(list(shape), code, name=name or f"t{len(self.own.tensors)}", **fields)
        if grid:
            scales, zeros, axis = (
                (list(grid[0]), [0] * len(grid[0]), grid[1]) if np.ndim(grid[0]) else ([grid[0]], [grid[1]], 0)
            )
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zeros, quantizedDimension=axis)
        self.own.tensors.append(tensor)
        return len(self.own.tensors) - 1

    def input(self, name, sample, grid=None):
        self.samples[name] = sample = np.asarray(sample)
        self.own.inputs.append(self.tensor(sample.dtype, sample.shape, grid, name))
        return self.own.inputs[-1]

    def constant(self, array, grid=None):
        array = np.int32(array) if isinstance(array, list) else np.asarray(array)
        data = string_bytes(array) if array.dtype.kind == "S" else array.tobytes()
        self.model.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
        return self.tensor(array.dtype, array.shape, grid, buffer=len(self.model.buffers) - 1)

    def state(self, *shape, dtype="f", grid=None):
        return self.tensor(dtype, shape, grid, isVariable=True)

    def op(self, name, *inputs, gives="f", grid=None, options=None, custom=None, shown=True, **fields):
        """`gives` has a dtype for each result, which becomes an output if `shown`. Arrays become constants."""
        builtin = getattr(schema.BuiltinOperator, "CUSTOM" if custom else name)
        version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has no first version of it.
        self.model.operatorCodes.append(schema.OperatorCodeT(min(builtin, 127), custom and name, version, builtin))
        inputs = [-1 if x is None else x if isinstance(x, int) else self.constant(x) for x in inputs]
        label = f"{name.lower()}_{len(self.own.operators)}"
        results = [self.tensor(dtype, (), grid, f"{label}_{i}") for i, dtype in enumerate(gives)]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, results)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options + "Options")
            operator.builtinOptions = getattr(schema, options + "OptionsT")(**fields)
        if custom:
            operator.customOptions = list(flexbuffers.Dumps(custom))
        self.own.operators.append(operator)
        self.own.outputs += results if shown else []
        return results[0] if len(results) == 1 else results

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def lite(calls=1, steps=0, kernels=OpResolverType.BUILTIN_REF):
    """Turns a function that fills a Subgraph into a writer. Integer outputs may be off by so many `steps`."""

    def decorate(function):
        def write(folder):
            graph = Subgraph()
            function(graph)
            (folder / "model.tflite").write_bytes(graph.content())
            if steps:
                (folder / "steps.txt").write_text(f"{steps}\n")
            judge = Interpreter(model_content=graph.content(), experimental_op_resolver_type=kernels)
            judge.allocate_tensors()
            for number in range(calls):
                for port in judge.get_input_details():
                    judge.set_tensor(port["index"], graph.samples[port["name"]])
                judge.invoke()
                results = {port["name"]: judge.get_tensor(port["index"]) for port in judge.get_output_details()}
                save_call(folder, number, graph.samples, results)

        return write

    return decorate
