stoker_layer(quantize USES passes)
