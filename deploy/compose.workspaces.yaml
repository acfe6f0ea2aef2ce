# What a config with workspaces needs. It has not been tried: see docs/workspaces.md.
#   docker compose -f deploy/compose.yaml -f deploy/compose.workspaces.yaml up --build -d
services:
  touchline:
    build:
      args:
        PACKAGES: git bubblewrap
    # bubblewrap creates user namespaces and mounts a new /proc. It needs no capability.
    security_opt: ["seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"]
    mem_limit: 6g
    pids_limit: 4096
    volumes:
      # It is only a cache. Put it on a file system of its own, since nothing else limits what commands write.
      - workspaces:/data

volumes:
  workspaces:
