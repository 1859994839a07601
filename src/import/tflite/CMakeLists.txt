stoker_layer(import/tflite USES import/tf)
