"""TensorFlow's fused recurrent cells."""

from writers.common import frozen, raw, values


@frozen({"x": [3, None, 2], "state": [None, 3]}, {"x": values(3, 2, 2), "state": values(2, 3)})
def fused_cells(x, state):
    lstm = {"cs_prev": state * 4, "h_prev": state, "w": values(5, 12), "b": values(12)}
    lstm |= {name: values(3) for name in ["wci", "wcf", "wco"]}
    gru = {"w_ru": values(5, 6), "w_c": values(5, 3), "b_ru": values(6), "b_c": values(3)}
    cells = {
        "gru": raw.GRUBlockCell(x=x[0], h_prev=state, **gru),
        "lstm": raw.LSTMBlockCell(x=x[0], **lstm),
        "peeping": raw.LSTMBlockCell(x=x[0], use_peephole=True, forget_bias=0.3, cell_clip=0.8, **lstm),
        "block": raw.BlockLSTM(seq_len_max=3, x=x, **lstm),
        "second": raw.BlockLSTMV2(seq_len_max=3, x=x, use_peephole=True, **lstm),
        "short": [raw.BlockLSTM(seq_len_max=2, x=x, **lstm).h],
    }
    return {f"{name}_{i}": result for name, results in cells.items() for i, result in enumerate(results)}


MODELS = {"fused_cells": fused_cells}
