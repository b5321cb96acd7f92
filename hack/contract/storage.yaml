---
# The settings by which kindrs knows what an official image's provisioner would do. Ours does the same.
apiVersion: v1
kind: ConfigMap
metadata: {namespace: local-path-storage, name: local-path-config}
data:
  config.json: '{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/var/local-path-provisioner"]}]}'
  setup: mkdir -m 0777 -p "$VOL_DIR"
