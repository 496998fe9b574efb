# The server under KServe. NOT RUN: this has not been applied to a cluster.
#
# Set `image` to where you pushed the Dockerfile's image, and `storageUri` to a folder that holds model.onnx.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: abreast
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: onnx
      version: "1"
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: abreast
      args: ["{{.Name}}=/mnt/models/model.onnx", "--port=8080"]
      ports:
        - containerPort: 8080
          protocol: TCP
      # The port is closed until the models are loaded.
      startupProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 2
        failureThreshold: 150
      # A lost GPU fails this one, and only a restart mends that.
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        timeoutSeconds: 5
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        runAsNonRoot: true
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: minilm
spec:
  predictor:
    model:
      runtime: abreast
      modelFormat: {name: onnx}
      protocolVersion: v2
      storageUri: pvc://models/minilm
      resources:
        # Memory is for the model and --max-held. For a GPU, add nvidia.com/gpu: 1 to both.
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
