# Push the image to your registry and name it below. Then, from the folder where `touchline init` ran:
#   kubectl create secret generic touchline --from-env-file=.env
#   kubectl create secret generic touchline-redis --from-literal=password="$(openssl rand -hex 24)"
#   kubectl create configmap touchline --from-file=touchline.toml
#   kubectl apply -f PATH/TO/deploy/kubernetes
# A config with instruction files, runbooks or programs of its own is easier to COPY into /config, in an image built
# on this one; then remove the `config` volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: touchline
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: touchline }
  template:
    metadata:
      labels: { app.kubernetes.io/name: touchline }
    spec:
      # 5 s for the Service to stop routing here, 25 s for started writes, and the rest to hand threads over.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Otherwise the Service below would set TOUCHLINE_PORT to tcp://ADDRESS:3000.
      enableServiceLinks: false
      # So that the pod's first process reaps whatever a tool's command leaves behind.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: touchline
          image: registry.example.com/touchline:0.1.0
          envFrom:
            - secretRef: { name: touchline }
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: touchline-redis, key: password }
            - name: REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@touchline-redis:6379/0
          ports:
            - { name: http, containerPort: 3000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 2Gi }  # Two large spreadsheets at once can take 1.2 GB.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /config, readOnly: true }
            - { name: home, mountPath: /home/touchline }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: touchline } }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
# Socket Mode needs no way in. For HTTP, route only /slack/events to this Service.
apiVersion: v1
kind: Service
metadata:
  name: touchline
spec:
  selector: { app.kubernetes.io/name: touchline }
  ports:
    - { name: http, port: 3000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: touchline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: touchline }
