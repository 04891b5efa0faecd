# An authority of Turnkeeper's own. Replace the first three objects with your issuer if you have one.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: self-signed
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: turnkeeper-ca
spec:
  isCA: true
  commonName: turnkeeper-ca
  secretName: turnkeeper-ca
  duration: 87600h
  issuerRef:
    name: self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: turnkeeper-ca
spec:
  ca:
    secretName: turnkeeper-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: turnkeeper
spec:
  secretName: turnkeeper-tls
  dnsNames:
    - turnkeeper.turnkeeper.svc
    - turnkeeper.turnkeeper.svc.cluster.local
  # With mutual TLS, a server shows this certificate to the others too.
  usages: [digital signature, key encipherment, server auth, client auth]
  issuerRef:
    name: turnkeeper-ca
