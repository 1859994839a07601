stoker_layer(runtime USES import/tflite passes segment cpu cuda saved export)
