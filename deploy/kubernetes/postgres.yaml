apiVersion: v1
kind: Namespace
metadata:
  name: turnkeeper
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: turnkeeper-db
spec:
  instances: 3
  bootstrap:
    initdb:
      database: turnkeeper
      owner: turnkeeper
  postgresql:
    # No commit without a standby, and no promotion of a standby that may lack one. The promises rest on both.
    synchronous:
      method: any
      number: 1
      dataDurability: required
      failoverQuorum: true
    parameters:
      max_connections: "200"
      shared_buffers: 512MB
      max_wal_size: 4GB
  resources:
    requests:
      cpu: "1"
      memory: 2Gi
  storage:
    size: 50Gi
