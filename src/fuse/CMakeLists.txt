stoker_layer(fuse USES ir)
