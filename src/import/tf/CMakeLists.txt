stoker_layer(import/tf USES eval host)
