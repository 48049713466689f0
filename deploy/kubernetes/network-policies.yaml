apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sitewarden
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sitewarden}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: https}]
    # The admin port has no authentication, and its metrics name sites and callers.
    - ports: [{port: admin}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: valkey}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: valkey}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: sitewarden}
