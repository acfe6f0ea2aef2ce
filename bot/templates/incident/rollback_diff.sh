#!/bin/sh
# Usage: rollback_diff.sh NAMESPACE DEPLOYMENT REVISION
# Compares the pod template that a deployment has now with the one that a rollback would give it.
# Like diff, it exits with 1 if they differ and with 2 if it fails.
namespace=$1
deployment="deployment/$2"
target=$3

folder=$(mktemp -d) || exit 2
trap 'rm -rf "$folder"' EXIT

current=$(kubectl get "$deployment" --namespace="$namespace" \
    --output='jsonpath={.metadata.annotations.deployment\.kubernetes\.io/revision}') || exit 2
kubectl rollout history "$deployment" --namespace="$namespace" --revision="$current" >"$folder/current" || exit 2
kubectl rollout history "$deployment" --namespace="$namespace" --revision="$target" >"$folder/target" || exit 2

# The labels replace the files' names and times, which would make each run's output differ.
diff -U 1 -L "revision $current (now)" -L "revision $target" "$folder/current" "$folder/target"
