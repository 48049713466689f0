# A StatefulSet, because each node keeps an audit log under its own name.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sitewarden
spec:
  serviceName: sitewarden-nodes
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: sitewarden}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sitewarden}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause below, four times the longest upstream timeout, and 10 s.
      terminationGracePeriodSeconds: 260
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Else every start would open the private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sitewarden}
      containers:
        - name: sitewarden
          image: sitewarden
          env:
            - name: SITEWARDEN_CONFIG
              value: /etc/sitewarden/config/sitewarden.toml
            - name: SITEWARDEN_NODE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: STORE_KEY
              valueFrom:
                secretKeyRef: {name: sitewarden-store, key: key}
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef: {name: sitewarden-store, key: password}
            - name: STORE_URL
              value: redis://:$(STORE_PASSWORD)@valkey:6379
          ports:
            - {name: https, containerPort: 8700}
            - {name: admin, containerPort: 8701}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the port at once, so the load balancer must have let go before it.
            preStop:
              sleep: {seconds: 10}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            # Room for buffer_bytes (512 MiB), a full audit backlog and the catalogs.
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/sitewarden/config, readOnly: true}
            - {name: policies, mountPath: /etc/sitewarden/policies, readOnly: true}
            - {name: secrets, mountPath: /etc/sitewarden/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/sitewarden/tls, readOnly: true}
            - {name: data, mountPath: /var/lib/sitewarden}
      volumes:
        - name: config
          configMap: {name: sitewarden-config}
        - name: policies
          configMap: {name: sitewarden-policies}
        - name: secrets
          secret: {secretName: sitewarden-secrets}
        - name: tls
          secret: {secretName: sitewarden-tls}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sitewarden
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sitewarden}
