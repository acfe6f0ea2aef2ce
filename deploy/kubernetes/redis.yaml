# One server that syncs every update to its volume. With a managed Redis, skip this file and change REDIS_URL.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: touchline-redis
spec:
  serviceName: touchline-redis
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: touchline-redis }
  template:
    metadata:
      labels: { app.kubernetes.io/name: touchline-redis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: valkey/valkey:8-alpine
          command: [valkey-server, --dir, /data, --requirepass, $(REDISCLI_AUTH)]
          args: [--appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: touchline-redis, key: password }
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            exec: { command: [sh, -c, "valkey-cli ping | grep -q PONG"] }
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: touchline-redis
spec:
  selector: { app.kubernetes.io/name: touchline-redis }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
# Whoever can write to Redis can forge an approval.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: touchline-redis
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: touchline-redis }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: touchline }
      ports:
        - { port: 6379 }
