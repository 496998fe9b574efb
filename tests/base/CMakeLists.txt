abreast_test(base SOURCES test_base.c USES base)
abreast_test(layout SOURCES test_layout.c USES primitives)
abreast_test(os SOURCES test_os.c USES base)
