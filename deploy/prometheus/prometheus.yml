# Works as it is on a box that runs gpuwatch. For a Prometheus that you already have, copy the job and rules.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - rules.yml

# Without an Alertmanager, the rules' alerts show only on Prometheus's own page.
#alerting:
#  alertmanagers:
#    - static_configs:
#        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: gpuwatch  # the rules and the Fleet dashboard find dead hosts by this name
    static_configs:
      - targets: ["127.0.0.1:21400"]  # on a fleet: ["gpu-1:21400", "gpu-2:21400"]

    # For hosts that set access.require_token.
    #authorization:
    #  credentials_file: gpuwatch.token

    relabel_configs:
      # Dashboards and messages name a host by `instance`: gpu-1 reads better than gpu-1:21400.
      - source_labels: [instance, __address__]
        regex: ";(.+):21400"
        target_label: instance
