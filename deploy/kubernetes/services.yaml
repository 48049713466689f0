apiVersion: v1
kind: Service
metadata:
  name: sitewarden
spec:
  type: LoadBalancer
  # Keeps the client's address, for the audit log and for the affinity below.
  externalTrafficPolicy: Local
  # A few flows, such as the old /sse transport, must return to the node where they began.
  sessionAffinity: ClientIP
  selector: {app.kubernetes.io/name: sitewarden}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Gives Prometheus each node's own address, also while that node is not ready.
apiVersion: v1
kind: Service
metadata:
  name: sitewarden-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: sitewarden}
  ports:
    - {name: admin, port: 8701, targetPort: admin}
