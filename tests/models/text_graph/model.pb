node {
  name: "x"
  op: "Placeholder"
  attr {
    key: "dtype"
    value {
      type: DT_FLOAT
    }
  }
  attr {
    key: "shape"
    value {
      shape {
        dim {
          size: -1
        }
        dim {
          size: 4
        }
      }
    }
  }
}
node {
  name: "matmul/b"
  op: "Const"
  attr {
    key: "dtype"
    value {
      type: DT_FLOAT
    }
  }
  attr {
    key: "value"
    value {
      tensor {
        dtype: DT_FLOAT
        tensor_shape {
          dim {
            size: 4
          }
          dim {
            size: 4
          }
        }
        tensor_content: "J0-\277\324\250p\275\222\344,\277\225L\355=\346$\260\275`W}?\366\230,\277+u\212>=\346\031\277y\370&\276V`\375>\332\035\272\273\337\244\216\276y<G?\305\207>?\234\224p\276"
      }
    }
  }
}
node {
  name: "matmul"
  op: "MatMul"
  input: "x"
  input: "matmul/b"
  attr {
    key: "T"
    value {
      type: DT_FLOAT
    }
  }
  attr {
    key: "grad_a"
    value {
      b: false
    }
  }
  attr {
    key: "grad_b"
    value {
      b: false
    }
  }
  attr {
    key: "transpose_a"
    value {
      b: false
    }
  }
  attr {
    key: "transpose_b"
    value {
      b: false
    }
  }
}
node {
  name: "PartitionedCall"
  op: "PartitionedCall"
  input: "matmul"
  attr {
    key: "Tin"
    value {
      list {
        type: DT_FLOAT
      }
    }
  }
  attr {
    key: "Tout"
    value {
      list {
        type: DT_FLOAT
        type: DT_BOOL
      }
    }
  }
  attr {
    key: "_collective_manager_ids"
    value {
      list {
      }
    }
  }
  attr {
    key: "_read_only_resource_inputs"
    value {
      list {
      }
    }
  }
  attr {
    key: "config"
    value {
      s: ""
    }
  }
  attr {
    key: "config_proto"
    value {
      s: "\n\007\n\003CPU\020\001\n\007\n\003GPU\020\0002\002J\0008\001\202\001\000\222\001\002J\000"
    }
  }
  attr {
    key: "executor_type"
    value {
      s: ""
    }
  }
  attr {
    key: "f"
    value {
      func {
        name: "__inference_halves_288"
      }
    }
  }
}
node {
  name: "out_scaled"
  op: "Identity"
  input: "PartitionedCall"
  attr {
    key: "T"
    value {
      type: DT_FLOAT
    }
  }
}
node {
  name: "out_above"
  op: "Identity"
  input: "PartitionedCall:1"
  attr {
    key: "T"
    value {
      type: DT_BOOL
    }
  }
}
library {
  function {
    signature {
      name: "__inference_halves_288"
      input_arg {
        name: "x"
        type: DT_FLOAT
      }
      output_arg {
        name: "identity"
        type: DT_FLOAT
      }
      output_arg {
        name: "identity_1"
        type: DT_BOOL
      }
    }
    node_def {
      name: "split/split_dim"
      op: "Const"
      attr {
        key: "dtype"
        value {
          type: DT_INT32
        }
      }
      attr {
        key: "value"
        value {
          tensor {
            dtype: DT_INT32
            tensor_shape {
            }
            int_val: 1
          }
        }
      }
    }
    node_def {
      name: "split"
      op: "Split"
      input: "split/split_dim:output:0"
      input: "x"
      attr {
        key: "T"
        value {
          type: DT_FLOAT
        }
      }
      attr {
        key: "num_split"
        value {
          i: 2
        }
      }
    }
    node_def {
      name: "mul/y"
      op: "Const"
      attr {
        key: "dtype"
        value {
          type: DT_FLOAT
        }
      }
      attr {
        key: "value"
        value {
          tensor {
            dtype: DT_FLOAT
            tensor_shape {
              dim {
                size: 2
              }
            }
            tensor_content: "\000\000\300?\000\000\200\377"
          }
        }
      }
    }
    node_def {
      name: "mul"
      op: "Mul"
      input: "split:output:0"
      input: "mul/y:output:0"
      attr {
        key: "T"
        value {
          type: DT_FLOAT
        }
      }
    }
    node_def {
      name: "Cast"
      op: "Cast"
      input: "split:output:1"
      attr {
        key: "DstT"
        value {
          type: DT_HALF
        }
      }
      attr {
        key: "SrcT"
        value {
          type: DT_FLOAT
        }
      }
      attr {
        key: "Truncate"
        value {
          b: false
        }
      }
    }
    node_def {
      name: "Const"
      op: "Const"
      attr {
        key: "dtype"
        value {
          type: DT_HALF
        }
      }
      attr {
        key: "value"
        value {
          tensor {
            dtype: DT_HALF
            tensor_shape {
              dim {
                size: 2
              }
            }
            tensor_content: "\0004\000\270"
          }
        }
      }
    }
    node_def {
      name: "Greater"
      op: "Greater"
      input: "Cast:y:0"
      input: "Const:output:0"
      attr {
        key: "T"
        value {
          type: DT_HALF
        }
      }
    }
    node_def {
      name: "Identity"
      op: "Identity"
      input: "mul:z:0"
      attr {
        key: "T"
        value {
          type: DT_FLOAT
        }
      }
    }
    node_def {
      name: "Identity_1"
      op: "Identity"
      input: "Greater:z:0"
      attr {
        key: "T"
        value {
          type: DT_BOOL
        }
      }
    }
    ret {
      key: "identity"
      value: "Identity:output:0"
    }
    ret {
      key: "identity_1"
      value: "Identity_1:output:0"
    }
    attr {
      key: "_construction_context"
      value {
        s: "kEagerRuntime"
      }
    }
    arg_attr {
      value {
        attr {
          key: "_output_shapes"
          value {
            list {
              shape {
                dim {
                  size: -1
                }
                dim {
                  size: 4
                }
              }
            }
          }
        }
        attr {
          key: "_user_specified_name"
          value {
            s: "x"
          }
        }
      }
    }
  }
}
versions {
  producer: 2129
  min_consumer: 12
}
