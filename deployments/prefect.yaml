# Deploys the zoo flow from the installed package. See "Deploying" in docs/prefect.md.
name: graphmill

# The entry point is a module path, so a worker needs graphmill installed and no code pulled.
pull: []

deployments:
  - name: zoo
    description: Optimize, verify and publish a zoo. Give the source and destination as absolute paths.
    entrypoint: graphmill.flows.zoo_flow
    work_pool:
      name: graphmill
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE
