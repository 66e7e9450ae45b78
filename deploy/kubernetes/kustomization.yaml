# Create the Secret `slotpool` first: see docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: slotpool
resources: [redis.yaml, scheduler.yaml, runner.yaml, node.yaml]
images:
  - name: slotpool
    newName: registry.example.com/slotpool
