apiVersion: 1

providers:
  - name: gpuwatch
    folder: gpuwatch
    type: file
    options:
      path: /etc/grafana/gpuwatch  # the folder that holds fleet.json and node.json
