abreast_test(import SOURCES test_import.c ../onnx_writer.c USES onnx cpu)
