# Headless, so that a sidecar keeps slots and health for each replica, and a gate finds its peers.
apiVersion: v1
kind: Service
metadata:
  name: ollama
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: ollama }
  ports:
    - { name: http, port: 11434 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ollama
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: ollama }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ollama
spec:
  serviceName: ollama
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: ollama }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ollama
        # Puts the gate of the InferenceBackend "ollama" on Ollama's port. The gate fills the volume.
        modelpin.dev/gate: ollama
      annotations:
        modelpin.dev/gate-keys: gate-keys
    spec:
      # As long as your longest answer: a pod that is told to stop finishes those under way.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: ollama }
      containers:
        - name: ollama
          image: docker.io/ollama/ollama:0.24.0
          env:
            - { name: HOME, value: /data }
            - { name: OLLAMA_HOST, value: "0.0.0.0:11434" }
            - { name: OLLAMA_NO_CLOUD, value: "1" }
            - { name: OLLAMA_NUM_PARALLEL, value: "2" }
          ports:
            - { name: http, containerPort: 11434 }
          readinessProbe:
            httpGet: { path: /api/version, port: http }
          resources:
            requests: { cpu: "2", memory: 6Gi }
            # For a GPU, add nvidia.com/gpu: 1 or your vendor's like.
            limits: { memory: 6Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
