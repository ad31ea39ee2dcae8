# Deploys the zoo flow from the installed package. See docs/schedules.md.
name: graphmill

# The entry point is a module path, so a worker needs graphmill installed and no code pulled.
pull: []

deployments:
  # Set the paths and the time before you deploy. Paths must be absolute, or URLs.
  - name: nightly
    description: Builds what has changed in the zoo, every night.
    entrypoint: graphmill.flows.zoo_flow
    parameters:
      source: /data/zoo/zoo.yaml
      destination: /data/optimized
    schedules:
      - slug: nightly
        cron: "0 2 * * *"
        timezone: UTC
    work_pool:
      name: graphmill
    # A run that is due while another is going on ends Cancelled, so no backlog builds up.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW

  - name: model
    description: Builds one model on demand. Give its file, and the file or folder to write.
    entrypoint: graphmill.flows.zoo_flow
    work_pool:
      name: graphmill

  - name: zoo
    description: Optimize, verify and publish a zoo. Give the source and destination as absolute paths.
    entrypoint: graphmill.flows.zoo_flow
    work_pool:
      name: graphmill
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE

  - name: shard
    description: A part of a zoo. The zoo flow starts these runs when it has the option `shards`.
    entrypoint: graphmill.flows.shard_flow
    work_pool:
      name: graphmill
