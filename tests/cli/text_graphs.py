"""GraphDefs in protobuf's text format, for graphs that TensorFlow would not write."""

import json


def node(name, op, *inputs, kind="node", **attributes):
    fields = [f"name: {json.dumps(name)}", f'op: "{op}"', *(f"input: {json.dumps(x)}" for x in inputs)]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f"{kind} {{ {' '.join(fields)} }}\n"


def dims(shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def placeholder(name, shape, dtype="FLOAT"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", shape=f"shape {{ {dims(shape)} }}")


def constant(name, shape, *values, dtype="FLOAT", kind="node"):
    field = {"FLOAT": "float_val", "INT32": "int_val", "STRING": "string_val"}[dtype]
    elements = " ".join(f"{field}: {json.dumps(value)}" for value in values)
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims(shape)} }} {elements} }}"
    return node(name, "Const", kind=kind, dtype=f"type: DT_{dtype}", value=tensor)


def function(name, body, result):
    """Of one float tensor, x."""
    arguments = 'input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT }'
    return f'function {{ signature {{ name: "{name}" {arguments} }} {body} ret {{ key: "y" value: "{result}" }} }}\n'


def chain_function(name, *ops):
    """Applies the ops in turn to one float tensor. An op is Neg or another such function."""
    body, last = "", "x"
    for i, op in enumerate(ops):
        body += node(f"n{i}", op, last, kind="node_def")
        last = f"n{i}:y:0"
    return function(name, body, last)


def calling(name, functions):
    return placeholder("x", [1]) + node("y", name, "x") + f"library {{ {''.join(functions)} }}"
