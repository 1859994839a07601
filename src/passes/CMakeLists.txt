stoker_layer(passes USES eval)
