name: kindrs
description: Installs kindrs, also as kind, and creates a Kubernetes cluster

inputs:
  config:
    description: The path of the cluster's config
  image:
    description: The image of every node
  name:
    description: The cluster's name; later steps get it as KIND_CLUSTER_NAME
  registry:
    description: Whether to start a registry at localhost:5001
    default: "false"
  load-balancer:
    description: Whether Services of type LoadBalancer get addresses
    default: "false"
  create:
    description: Whether to create a cluster, or only to install kindrs
    default: "true"
  binary:
    description: The path of a kindrs to use, in place of a release or a build
  token:
    description: For downloading a release
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - run: '"$GITHUB_ACTION_PATH/.github/action"'
      shell: bash
      env:
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_IMAGE: ${{ inputs.image }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_REGISTRY: ${{ inputs.registry }}
        INPUT_LOAD_BALANCER: ${{ inputs.load-balancer }}
        INPUT_CREATE: ${{ inputs.create }}
        INPUT_BINARY: ${{ inputs.binary }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
        GH_TOKEN: ${{ inputs.token }}
