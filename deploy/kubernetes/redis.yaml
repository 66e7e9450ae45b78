apiVersion: v1
kind: Service
metadata: { name: redis }
spec:
  selector: { app: slotpool-redis }
  ports: [{ name: redis, port: 6379 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: redis }
spec:
  serviceName: redis
  selector:
    matchLabels: { app: slotpool-redis }
  template:
    metadata:
      labels: { app: slotpool-redis }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsUser: 999, fsGroup: 999 }
      containers:
        - name: redis
          image: redis:7
          command:
            - sh
            - -c
            - |
              exec redis-server - --dir /data --appendonly yes <<END
              requirepass $REDISCLI_AUTH
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: slotpool, key: REDIS_PASSWORD }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          readinessProbe:
            exec: { command: [sh, -c, redis-cli ping | grep -q PONG] }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
