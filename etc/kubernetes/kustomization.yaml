apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pmubroker.yaml
# To pull the image from a registry, give its name there as newName.
images:
  - name: localhost/pmubroker
    newName: localhost/pmubroker
