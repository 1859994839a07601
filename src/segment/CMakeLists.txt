stoker_layer(segment USES ir)
