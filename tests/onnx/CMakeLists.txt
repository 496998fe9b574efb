abreast_test(import SOURCES test_import.c USES onnx cpu onnx_writer)
