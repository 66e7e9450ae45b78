apiVersion: apps/v1
kind: Deployment
metadata: { name: runner }
spec:
  selector:
    matchLabels: { app: slotpool-runner }
  template:
    metadata:
      labels: { app: slotpool-runner }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Past --drain-timeout.
      terminationGracePeriodSeconds: 1860
      securityContext: { runAsNonRoot: true }
      containers:
        - name: runner
          image: slotpool
          args: [runner, --listen, "0.0.0.0:8002", --concurrency, "64"]
          env:
            - name: SLOTPOOL_API_KEY
              valueFrom:
                secretKeyRef: { name: slotpool, key: SLOTPOOL_API_KEY }
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: slotpool, key: REDIS_PASSWORD }
            - { name: SLOTPOOL_REDIS, value: "redis://:$(REDIS_PASSWORD)@redis:6379" }
            - { name: SLOTPOOL_SCHEDULER, value: "http://scheduler:8000" }
          resources:
            requests: { cpu: 1, memory: 1Gi }
          ports: [{ name: http, containerPort: 8002 }]
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: runner }
spec:
  maxUnavailable: 25%
  selector:
    matchLabels: { app: slotpool-runner }
---
# A runner for each 64 rollouts that wait, and for each 48 that run. It needs a metrics adapter.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: { name: runner }
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: runner }
  minReplicas: 2
  # The pool's slots, divided by 64. More runners would find no slot.
  maxReplicas: 16
  metrics:
    - type: External
      external:
        metric: { name: slotpool_pool_waiting }
        target: { type: AverageValue, averageValue: "64" }
    - type: External
      external:
        metric:
          name: slotpool_pool_runner_places
          selector:
            matchLabels: { state: busy }
        target: { type: AverageValue, averageValue: "48" }
