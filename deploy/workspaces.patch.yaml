# What a config with workspaces needs in Kubernetes. It has not been tried: see docs/workspaces.md.
# Build the image with --build-arg PACKAGES="git bubblewrap". Then:
#   kubectl patch deployment touchline --patch-file deploy/workspaces.patch.yaml
spec:
  template:
    spec:
      hostUsers: false # an unmasked /proc is allowed only with this
      containers:
        - name: touchline
          resources:
            limits: { memory: 6Gi }
          # bubblewrap creates user namespaces and mounts a new /proc. It needs no capability.
          securityContext:
            procMount: Unmasked
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          volumeMounts:
            - { name: workspaces, mountPath: /data }
      volumes:
        # It is only a cache. Nothing else limits what commands write.
        - { name: workspaces, emptyDir: { sizeLimit: 20Gi } }
