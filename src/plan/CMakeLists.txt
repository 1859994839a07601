stoker_layer(plan USES fuse)
