# For hosts that run a Docker engine, and have the label slotpool/node=true.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: node }
spec:
  updateStrategy:
    rollingUpdate: { maxUnavailable: 10% }
  selector:
    matchLabels: { app: slotpool-node }
  template:
    metadata:
      labels: { app: slotpool-node }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Past --drain-timeout.
      terminationGracePeriodSeconds: 1860
      nodeSelector: { slotpool/node: "true" }
      tolerations: [{ key: slotpool/node, operator: Exists }]
      # It enters sandboxes' network namespaces, and finds the engine among the host's processes.
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: node
          image: slotpool
          args: [node, --listen, "0.0.0.0:8001", --advertise, "http://$(HOST_IP):8001"]
          securityContext: { privileged: true, runAsUser: 0 }
          env:
            - name: HOST_IP
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - name: SLOTPOOL_API_KEY
              valueFrom:
                secretKeyRef: { name: slotpool, key: SLOTPOOL_API_KEY }
            - { name: SLOTPOOL_SCHEDULER, value: "http://scheduler:8000" }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
          ports: [{ name: http, containerPort: 8001 }]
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
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: socket, mountPath: /var/run/docker.sock }
            - { name: engine, mountPath: /var/lib/docker, readOnly: true }
      volumes:
        - name: data
          hostPath: { path: /var/lib/slotpool-node, type: DirectoryOrCreate }
        - name: socket
          hostPath: { path: /var/run/docker.sock, type: Socket }
        - name: engine
          hostPath: { path: /var/lib/docker, type: Directory }
