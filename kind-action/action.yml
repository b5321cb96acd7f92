name: kindrs for kind-action's users
description: The kindrs action, with the inputs and defaults of helm/kind-action

inputs:
  config:
    description: The path of the cluster's config
  registry:
    description: Whether to start a registry
  cluster_name:
    description: The cluster's name; later steps get it as KIND_CLUSTER_NAME
    default: chart-testing
  node_image:
    description: The image of every node
  kubeconfig:
    description: The kubeconfig file to write
  wait:
    description: How long to wait for a usable cluster before going on with a warning
  verbosity:
    description: As the flag of that name
  kubectl_version:
    description: A kubectl to install, in place of the runner's
  install_only:
    description: Whether only to install kindrs
  cloud_provider:
    description: Whether Services of type LoadBalancer get addresses
  registry_name:
    description: The registry's host name, on the runner and in the cluster
    default: kind-registry
  registry_port:
    description: The registry's port
  registry_image:
    description: The registry's image
  registry_enable_delete:
    description: Whether images can be deleted from that registry
  version:
    description: Has no effect; the action's own version chooses that of kindrs
  ignore_failed_clean:
    description: Whether the job passes although the cluster could not be deleted at its end
  token:
    description: For downloading a release
    default: ${{ github.token }}

outputs:
  LOCAL_REGISTRY:
    description: The registry's host and port

runs:
  using: node24
  main: ../.github/action.mjs
  post: ../.github/action.mjs
