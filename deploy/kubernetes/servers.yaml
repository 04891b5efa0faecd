apiVersion: apps/v1
kind: Deployment
metadata:
  name: turnkeeper
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: turnkeeper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: turnkeeper
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7413"
    spec:
      automountServiceAccountToken: false
      # The Service would otherwise add variables that begin with TURNKEEPER_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: turnkeeper
      containers:
        - name: turnkeeper
          image: turnkeeper
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: TURNKEEPER_SERVE_ADVERTISE
              value: $(POD_IP):7411
            - name: TURNKEEPER_SERVE_TLS_CERT
              value: /etc/turnkeeper/tls/tls.crt
            - name: TURNKEEPER_SERVE_TLS_KEY
              value: /etc/turnkeeper/tls/tls.key
            - name: TURNKEEPER_SERVE_TLS_CA
              value: /etc/turnkeeper/tls/ca.crt
            - name: TURNKEEPER_SERVE_TLS_NAME
              value: turnkeeper.turnkeeper.svc
            - name: TURNKEEPER_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: turnkeeper-db-app
                  key: uri
            - name: PGSSLMODE
              value: verify-full
            - name: PGSSLROOTCERT
              value: /etc/turnkeeper/postgres/ca.crt
          ports:
            - name: grpc
              containerPort: 7411
            - name: metrics
              containerPort: 7413
          readinessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /healthz, which fails while Postgres is away. A restart would not help then.
          livenessProbe:
            tcpSocket:
              port: metrics
            initialDelaySeconds: 30
          lifecycle:
            preStop:
              # Until the Service has stopped sending new connections here.
              exec:
                command: [sleep, "3"]
          resources:
            requests:
              cpu: "1"
              memory: 512Mi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: home
              mountPath: /var/lib/turnkeeper
            - name: scratch
              mountPath: /tmp
            - name: tls
              mountPath: /etc/turnkeeper/tls
              readOnly: true
            - name: postgres-ca
              mountPath: /etc/turnkeeper/postgres
              readOnly: true
      volumes:
        - name: home
          emptyDir: {}
        - name: scratch
          emptyDir: {}
        - name: tls
          secret:
            secretName: turnkeeper-tls
        - name: postgres-ca
          secret:
            secretName: turnkeeper-db-ca
            items:
              - key: ca.crt
                path: ca.crt
---
apiVersion: v1
kind: Service
metadata:
  name: turnkeeper
spec:
  selector:
    app.kubernetes.io/name: turnkeeper
  ports:
    - name: grpc
      port: 7411
      targetPort: grpc
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: turnkeeper
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: turnkeeper
