apiVersion: v1
kind: Service
metadata: { name: scheduler }
spec:
  selector: { app: slotpool-scheduler }
  ports: [{ name: http, port: 8000 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: scheduler }
spec:
  replicas: 2
  selector:
    matchLabels: { app: slotpool-scheduler }
  template:
    metadata:
      labels: { app: slotpool-scheduler }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Past --drain-timeout.
      terminationGracePeriodSeconds: 1860
      securityContext: { runAsNonRoot: true }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: slotpool-scheduler }
      containers:
        - name: scheduler
          image: slotpool
          args: [scheduler, --listen, "0.0.0.0:8000"]
          # For the store's AWS_* variables.
          envFrom:
            - secretRef: { name: slotpool }
          env:
            - name: SLOTPOOL_STORE
              valueFrom:
                secretKeyRef: { name: slotpool, key: SLOTPOOL_STORE }
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: slotpool, key: REDIS_PASSWORD }
            - { name: SLOTPOOL_REDIS, value: "redis://:$(REDIS_PASSWORD)@redis:6379" }
          resources:
            requests: { cpu: 1, memory: 1Gi }
          ports: [{ name: http, containerPort: 8000 }]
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
metadata: { name: scheduler }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: slotpool-scheduler }
