# Your own PostgreSQL behind PgBouncer, cert-manager, and no Pod without its sidecar.
existingSecret: graygate-keys
database:
  urlSecret: graygate-database
  sidecarUrl: postgresql://pgbouncer.db.svc:6432/graygate?sslmode=require
injector:
  failurePolicy: Fail
  requireSidecar: deny
  certificate: {source: cert-manager}
worker:
  replicas: 2
monitoring:
  enabled: true
policies:
  payments: # for Pods annotated graygate.io/policies: payments
    preset: default
    files:
      refunds.yaml: |
        name: refunds
        gate: request
        match: tool.contains("refund")
        rules:
          - if: has(args.amount) && args.amount > 500
            then: review
            say: Refunds above 500 need a person.
        on_review: hold
