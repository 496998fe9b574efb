abreast_test(cpu_pool SOURCES test_pool.c USES cpu)
abreast_test(cpu_kernels SOURCES test_kernels.c rig.c USES cpu)
abreast_test(cpu_driver SOURCES test_driver.c rig.c USES cpu)
