from concurrent.futures import ThreadPoolExecutor

import numpy as np

import abreast

model = abreast.load("model.onnx")  # on the GPU if there is one
requests = [{"x": np.full((1, 4), i, np.float32)} for i in range(100)]
with ThreadPoolExecutor(8) as pool:  # one model, eight threads, no lock
    results = list(pool.map(model.run, requests))
print(model.device, results[-1]["y"])
