apiVersion: v1
kind: Namespace
metadata:
  name: sitewarden
  labels:
    pod-security.kubernetes.io/enforce: restricted
