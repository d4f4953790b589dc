# Laya judges requests on CUDA, and hosted Jev judges responses. First:
#   kubectl -n graygate create secret generic graygate-jev --from-literal TYPESAFE_API_KEY=...
policies:
  default:
    preset: laya-jev

judges:
  request:
    checkpoint: convaiinnovations/laya
    revision: 55cf4c4ebb4ebe31b2550e8bdf3bd21b99753851
  response:
    name: jev
    # To keep results in the cluster, name a Jev-compatible model, and empty `keysSecret`.
    # It runs beside Laya on the same GPU, unless `serving.topology` is split.
    # checkpoint: OWNER/MODEL
    # revision: COMMIT
  keysSecret: graygate-jev
